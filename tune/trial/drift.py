"""Notices weights that change between the report of the metric and the checkpoint."""

import torch

from tune.trial.kept import Kept

_SAMPLED_ELEMENTS = 256


class Drift:
    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self._watched: list[torch.Tensor] = []
        self._marked: list[torch.Tensor] = []

    def mark(self) -> None:
        self._watched = self._watched or self._kept.weights()
        self._marked = [_sample(tensor).clone() for tensor in self._watched]

    def take(self) -> bool:
        """Whether the weights differ from those at the last mark."""
        pairs = list(zip(self._watched, self._marked, strict=True))
        self._watched, self._marked = [], []
        return any(not torch.equal(_sample(now).to(then), then) for now, then in pairs)


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().reshape(-1)[:_SAMPLED_ELEMENTS]
