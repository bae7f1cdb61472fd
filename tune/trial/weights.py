"""Watches the kept weights: whether an epoch trained them, and whether they changed after being scored."""

from collections.abc import Callable

import torch

from tune.checkpoint.tensors import sample
from tune.compat import torch as torch_compat
from tune.distributed.fsdp import local

_SAMPLED_ELEMENTS = 256


class WeightWatch:
    """Compares samples of the kept weights between moments of an epoch."""

    def __init__(self, weights: Callable[[], list[torch.Tensor]]) -> None:
        self._weights = weights
        self._at_start: dict[int, torch.Tensor] = {}
        self._stepped = False
        self._few: list[torch.Tensor] = []
        self._at_report: list[torch.Tensor] = []

    def note_start(self) -> None:
        """Takes note of the weights that are new in this epoch."""
        for weight in self._weights():
            if id(weight) not in self._at_start:
                self._at_start[id(weight)] = _summary(weight)

    def restart(self) -> None:
        self._at_start, self._stepped = {}, False
        self.note_start()

    def follow(self, optimizer: torch.optim.Optimizer) -> None:
        """A step counts as training also where it changes nothing, as at a rate of zero."""
        # Accelerate wraps the optimizer in a subclass that has no hooks of its own.
        inner = getattr(optimizer, "optimizer", optimizer)
        if torch_compat.takes_step_hooks(inner):
            inner.register_step_post_hook(lambda *_: setattr(self, "_stepped", True))

    def take_trained(self) -> bool:
        """Whether the epoch has changed any weight. With none to watch, it is taken to have."""
        before, stepped = self._at_start, self._stepped
        self.restart()
        if stepped or not any(map(len, before.values())):
            return True
        return any(_differ(before.get(key), now) for key, now in self._at_start.items())

    def note_report(self) -> None:
        # Only a few tensors, since a loop may report the metric for each batch.
        if not self._few:
            weights = self._weights()
            self._few = weights[:1] + weights[-2:]
        self._at_report = [sample(weight, _SAMPLED_ELEMENTS).clone() for weight in self._few]

    def take_changed_since_report(self) -> bool:
        pairs = list(zip(self._few, self._at_report, strict=True))
        self._few, self._at_report = [], []
        return any(_differ(then, sample(weight, _SAMPLED_ELEMENTS)) for weight, then in pairs)

    def are_finite(self) -> bool | None:
        """None if there are no weights to look at."""
        weights = self._weights()
        return all(bool(local(weight).isfinite().all()) for weight in weights) if weights else None


def _summary(weight: torch.Tensor) -> torch.Tensor:
    """The sum shows a change in a few rows of an embedding, and the sample one that is too small for it."""
    elements = sample(weight, _SAMPLED_ELEMENTS)
    if not len(elements):
        return elements
    return torch.cat([elements, local(weight).detach().sum().reshape(1).to(elements)])


def _differ(first: torch.Tensor | None, second: torch.Tensor) -> bool:
    return first is None or not torch.equal(first.to(second), second)
