"""Callbacks that stop a trial or watch it train."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils import get_total_norm

from tune.errors import InputError
from tune.loop.state import Loop, improves

__all__ = ["EarlyStopping", "Norms", "Profiler", "TensorBoard"]


class EarlyStopping:
    """Ends the trial after `patience` validations in a row with no better value. Only in the last stage."""

    def __init__(
        self, patience: int = 3, metric: str | None = None, mode: str | None = None, min_delta: float = 0.0
    ) -> None:
        if mode not in (None, "min", "max") or patience < 1:
            raise ValueError(f"mode is min or max and patience is at least 1, got {mode} and {patience}")
        self._patience, self._metric, self._mode, self._min_delta = patience, metric, mode, min_delta
        self._record: float | None = None
        self._waited = 0

    def on_epoch_end(self, loop: Loop) -> None:
        name, stages = self._metric or loop.trial.metric, loop.settings.stages
        mode, value = self._mode or loop.mode_of(name, "EarlyStopping"), loop.value(name, "EarlyStopping")
        if value is None or (stages and loop.stage != stages[-1].name):
            return
        if improves(value, self._record, mode, self._min_delta):
            self._record, self._waited = value, 0
        else:
            self._waited += 1
        loop.stop |= self._waited >= self._patience

    def state_dict(self) -> dict[str, Any]:
        return {"record": self._record, "waited": self._waited}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._record, self._waited = state["record"], state["waited"]


@dataclass
class Norms:
    """Logs the norms of the gradients, before clipping, and of the weights."""

    every: int = 50
    layers: bool = False

    @torch.no_grad()
    def on_gradients(self, loop: Loop) -> None:
        if loop.step % self.every or loop.trial.rank:
            return
        parts = {"": loop.model}
        if self.layers:
            parts |= {f"/{name}": part for name, part in loop.model.named_children()}
        for suffix, part in parts.items():
            if weights := list(part.parameters()):
                gradients = [weight.grad for weight in weights if weight.grad is not None]
                norms = {"gradients": get_total_norm(gradients), "weights": get_total_norm(weights)}
                loop.log({f"norm/{name}{suffix}": norm for name, norm in norms.items()})


class TensorBoard:
    """Writes epoch values and step metrics to `tensorboard/` in the trial's folder."""

    def on_start(self, loop: Loop) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError(f"the TensorBoard callback needs `pip install tensorboard`: {error}") from error
        self._writer = SummaryWriter(loop.trial.folder / "tensorboard") if loop.trial.rank == 0 else None
        loop.listeners.append(lambda values: self._write(values, loop.step))

    def on_epoch_end(self, loop: Loop) -> None:
        self._write(loop.values, loop.epoch)

    def on_end(self, loop: Loop) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, values: Mapping[str, Any], step: int) -> None:
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(name, torch.as_tensor(value).item(), step)


@dataclass
class Profiler:
    """Traces `steps` steps, after the first `skip`, to `trace.json`, which Perfetto opens."""

    steps: int = 5
    skip: int = 2

    def __post_init__(self) -> None:
        self._profile: torch.profiler.profile | None = None

    def on_start(self, loop: Loop) -> None:
        self.on_step(loop)

    def on_step(self, loop: Loop) -> None:
        if loop.step == self.skip and loop.trial.rank == 0:
            self._profile = torch.profiler.profile(record_shapes=True, acc_events=True)
            self._profile.start()
        elif loop.step == self.skip + self.steps:
            self.on_end(loop)

    def on_end(self, loop: Loop) -> None:
        if self._profile is not None:
            self._profile.stop()
            self._profile.export_chrome_trace(str(loop.trial.folder / "trace.json"))
            self._profile = None
