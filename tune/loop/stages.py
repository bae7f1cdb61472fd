"""Named stretches of epochs, each with its own optimizer and frozen parts. Without any, a trial is one."""

import logging
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import nn

from tune.compat.torch import BatchNorm
from tune.distributed import fsdp
from tune.errors import InputError, did_you_mean
from tune.loop.components import OPTIMIZER, Component
from tune.loop.optimization import Optimization
from tune.loop.schedule import Schedule, Timetable
from tune.loop.settings import Recipe, Stage
from tune.loop.state import Loop

log = logging.getLogger("tune.fit")


@dataclass(frozen=True, eq=False)
class _Plan:
    name: str | None
    epochs: range
    optimizer: Component
    timetable: Timetable
    trainable: set[str]


class Stages:
    def __init__(self, loop: Loop, steps_per_epoch: int | None) -> None:
        self._loop = loop
        self._plans = _plan(loop, steps_per_epoch)
        self.last_epoch = self._plans[-1].epochs[-1]
        self._scaler = torch.GradScaler(loop.trial.device.type, enabled=loop.settings.precision == "float16")
        loop.trial.keep(scaler=self._scaler)
        # A checkpoint holds the optimizer of the stage that wrote it, so that stage has to load it.
        self._begin(self._plan_of(loop.epoch - 1))

    def enter(self, epoch: int) -> Optimization:
        """Readies the model to train in this epoch."""
        if (plan := self._plan_of(epoch)) is not self._present:
            self._begin(plan)
        for module in self._loop.model.train().modules():
            if is_frozen_norm(module):
                module.eval()
        return self._optimization

    def _plan_of(self, epoch: int) -> _Plan:
        return next((plan for plan in self._plans if epoch < plan.epochs.stop), self._plans[-1])

    def _begin(self, plan: _Plan) -> None:
        loop, self._present = self._loop, plan
        fsdp.reshard(loop.model)
        for name, parameter in loop.model.named_parameters():
            parameter.requires_grad_(name in plan.trainable)
        trainable = [parameter for parameter in loop.model.parameters() if parameter.requires_grad]
        loop.stage, loop.optimizer = plan.name, plan.optimizer.make(trainable)
        if not isinstance(loop.optimizer, torch.optim.Optimizer):
            raise InputError(f"{plan.optimizer.where} must be a torch optimizer, got {loop.optimizer!r:.80}")
        schedule = Schedule(loop, plan.timetable)
        loop.trial.keep(optimizer=loop.optimizer, scheduler=schedule)
        self._optimization = Optimization(loop, schedule, self._scaler)
        if loop.trial.rank == 0:
            count = sum(parameter.numel() for parameter in trainable)
            log.info("%s trains %s parameters", plan.name or plan.optimizer.name, f"{count:,}")


def is_frozen_norm(module: nn.Module) -> bool:
    """A frozen batch norm layer must keep its statistics too, or it is not frozen."""
    return isinstance(module, BatchNorm) and module.affine and not module.weight.requires_grad


def _plan(loop: Loop, steps: int | None) -> list[_Plan]:
    """Checks every stage now, so that a mistake in the last does not wait until the others have trained."""
    settings, end = loop.settings, loop.trial.max_epochs + 1
    stages = settings.stages or [Stage(name="")]
    plans, first = [], 1
    for stage in stages:
        where = f"stages.{stage.name}." if stage.name else ""
        if stage.epochs is None and stage is not stages[-1]:
            raise InputError(
                f"{where}epochs is required. Only the last stage may take the epochs that are left"
            )
        recipe = {
            key: getattr(stage if key in stage.model_fields_set else settings, key)
            for key in Recipe.model_fields
        }
        epochs = range(first, min(first + (stage.epochs or end), end))
        optimizer = Component(recipe["optimizer"], OPTIMIZER, f"{where}optimizer")
        timetable = Timetable(recipe["scheduler"], recipe["warmup"], len(epochs), steps, where)
        trainable = _trainable(loop.model, recipe["freeze"], f"{where}freeze")
        if epochs:
            plans.append(_Plan(stage.name or None, epochs, optimizer, timetable, trainable))
        first = epochs.stop
    return plans


def _trainable(model: nn.Module, frozen: list[str], where: str) -> set[str]:
    """What the model's author froze stays frozen."""
    names = [name for name, _ in model.named_parameters()]
    trainable = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    for pattern in frozen:
        matched = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matched:
            hint = did_you_mean(pattern, [*names, *dict(model.named_modules())])
            raise InputError(f"{where}: the model has no parameters under {pattern}.{hint}")
        trainable -= matched
    if not trainable:
        raise InputError(f"{where}: no parameter is left to train")
    return trainable
