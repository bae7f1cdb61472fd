"""Scores the model and its averages on the named loaders, clean and under attack."""

import torch
from torch import nn

from tune.loop.averaging import Averages
from tune.loop.measuring import Meter
from tune.loop.state import Loop


class Evaluation:
    def __init__(self, loop: Loop, averages: Averages) -> None:
        self._loop, self._averages = loop, averages

    def if_due(self, last: bool) -> dict[str, float]:
        """Validates, if this epoch is one for it. The last always is, so that the trial has a score."""
        loop, plan = self._loop, self._loop.settings.validation
        loop.validation_skipped = False
        if plan.after and plan.after.passed_by(loop.value(plan.after.metric, "validation.after")):
            loop.memory["threshold_passed"] = True
        due = loop.epoch % plan.every == 0 and (plan.after is None or "threshold_passed" in loop.memory)
        loop.validation_skipped = loop.diverged or not (due or last)
        return {} if loop.validation_skipped else self._score(loop.data.validation)

    def of_checkpoint(self) -> dict[str, float]:
        loop = self._loop
        wanted = loop.trial.options.get("loader")
        names = [wanted] if wanted else loop.data.held_out or ["train"]
        # A loader may come without the targets that training has, for predictions only.
        scorable = [name for name in names if self._has_targets(name) or not self._has_targets("train")]
        return self._score(scorable if scorable or "predictions" in loop.trial.options else names)

    def _has_targets(self, name: str) -> bool:
        first = next(iter(self._loop.data.in_order(name)), None)
        return self._loop.task.layout.target_of(first) is not None

    def _score(self, names: list[str]) -> dict[str, float]:
        models = {"": self._loop.model} | {
            f"/{name}": model for name, model in self._averages.models().items()
        }
        values: dict[str, float] = {}
        for name in names:
            for suffix, model in models.items():
                values |= self._measure(model, name, attacked=False).result(f"{name}{suffix}")
                if self._loop.task.attack:
                    values |= self._measure(model, name, attacked=True).result(f"{name}{suffix}/robust")
        return values

    @torch.no_grad()
    def _measure(self, model: nn.Module, name: str, attacked: bool) -> Meter:
        trial, task = self._loop.trial, self._loop.task
        meter = Meter(task, trial, whole=True)
        model.eval()
        for batch in trial.shard(self._loop.data.in_order(name), even=False):
            batch = task.attacked(model, batch) if attacked else batch
            meter.add(task.run(model, task.prepare(batch, training=False)))
        return meter
