"""Averaged weights: EMA over steps and SWA over epochs. Each is a model of its own in the checkpoint."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from tune.compat.torch import BatchNorm
from tune.loop.stages import is_frozen_norm
from tune.loop.state import Loop

# Enough for steady statistics, and a small part of a long epoch.
_NORM_BATCHES = 100


class Averages:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        ema, swa = loop.settings.ema, loop.settings.swa
        self._averages: dict[str, AveragedModel] = {}
        self._swa_from = math.inf
        if ema:
            self._averages["ema"] = _averaged(loop.copies.pop("ema"), multi_avg_fn=get_ema_multi_avg_fn(ema))
        if swa:
            self._averages["swa"] = _averaged(loop.copies.pop("swa"))
            self._swa_from = swa if swa >= 1 else math.floor(swa * loop.trial.max_epochs) + 1
        for name, average in self._averages.items():
            average.requires_grad_(False).n_averaged.fill_(loop.memory.get(name, 0))
        loop.trial.keep(**self.models())

    def models(self) -> dict[str, nn.Module]:
        """The averages that have begun."""
        return {name: average.module for name, average in self._averages.items() if average.n_averaged}

    def scored_model(self) -> nn.Module:
        """The weights that the trial's metric speaks of."""
        named = [model for name, model in self.models().items() if f"/{name}/" in self._loop.trial.metric]
        return named[0] if named else self._loop.model

    def after_step(self) -> None:
        if "ema" in self._averages:
            self._averages["ema"].update_parameters(self._loop.model)

    def after_epoch(self) -> None:
        loop = self._loop
        if loop.epoch >= self._swa_from:
            self._averages["swa"].update_parameters(loop.model)
        for name, model in self.models().items():
            self._update_norms(model)
            loop.memory[name] = int(self._averages[name].n_averaged)
            loop.trial.keep(**{name: model})

    def _update_norms(self, model: nn.Module) -> None:
        """The live model's statistics do not describe the averaged weights, so they are measured again."""
        loop = self._loop
        pairs = zip(model.eval().modules(), loop.model.modules(), strict=True)
        norms = [own for own, live in pairs if isinstance(own, BatchNorm) and not is_frozen_norm(live)]
        if not norms:
            return

        def batches() -> Iterator[tuple[Any]]:
            for batch in islice(loop.trial.shard(loop.data.for_training()), _NORM_BATCHES):
                yield (loop.task.prepare(batch, training=True),)

        update_bn(batches(), _Norms(norms, lambda batch: loop.task.run(model, batch)))
        # Every worker must score the statistics that rank 0 puts in the checkpoint.
        buffers = [buffer for norm in norms for buffer in norm.buffers()]
        of_rank_0 = loop.trial.gather(tuple(buffer.cpu() for buffer in buffers))[0]
        for buffer, shared in zip(buffers, of_rank_0, strict=True):
            buffer.copy_(shared)


def _averaged(model: nn.Module, **options: Any) -> AveragedModel:
    """An average in this model itself, where `AveragedModel` would make a copy."""
    average = AveragedModel(nn.Identity(), **options)
    average.module = model
    return average


class _Norms(nn.Module):
    """Shows `update_bn` only the layers that it may reset, and lets it run a batch of any shape."""

    def __init__(self, norms: list[BatchNorm], run: Callable[[Any], Any]) -> None:
        super().__init__()
        self.norms, self.forward = nn.ModuleList(norms), run
