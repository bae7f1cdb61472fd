"""Moves the learning rate: by step, by epoch or on a plateau, with a warm-up over any of them."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from torch.optim import lr_scheduler

from tune.errors import InputError
from tune.loop.components import SCHEDULER, Component
from tune.loop.state import Loop

_BY_STEP = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


class Timetable:
    """A stage's `scheduler` and `warmup` settings, checked and given the stage's length."""

    def __init__(self, spec: Any, warmup: float, epochs: int, steps: int | None, where: str) -> None:
        given = dict(spec) if isinstance(spec, Mapping) else {"type": spec}
        interval, self.watch = given.pop("interval", None), given.pop("watch", None)
        if interval not in (None, "epoch", "step"):
            raise InputError(f"{where}scheduler.interval should be epoch or step, got {interval!r}")
        self.component = None if spec is None else Component(given, SCHEDULER, f"{where}scheduler")
        self.by_step = interval == "step" or (interval is None and self._is_a(_BY_STEP))
        self.on_plateau = self._is_a(lr_scheduler.ReduceLROnPlateau)
        if self.on_plateau and self.by_step:
            raise InputError(f"{where}scheduler: a plateau is found from epoch values. Remove interval")
        if self.watch and not self.on_plateau:
            raise InputError(f"{where}scheduler: only ReduceLROnPlateau watches a metric. Remove watch")

        all_steps = steps and epochs * steps
        length = all_steps if self.by_step else epochs
        self.facts = dict.fromkeys(("T_max", "total_iters"), length)
        self.facts |= {"epochs": epochs, "steps_per_epoch": steps, "total_steps": all_steps}
        if 0 < warmup < 1 and all_steps is None:
            raise InputError(f"{where}warmup: the loader has no length. Give steps, or set steps_per_epoch")
        self.warmup_steps = math.ceil(warmup * (all_steps or 0) if warmup < 1 else warmup)

    def _is_a(self, classes: Any) -> bool:
        target = self.component and self.component.target
        return issubclass(target if isinstance(target, type) else type(target), classes)


class Schedule:
    def __init__(self, loop: Loop, timetable: Timetable) -> None:
        self._loop, self._timetable, self._steps = loop, timetable, 0
        self._watched = timetable.watch or loop.trial.metric
        self._scheduler: Any = None
        if component := timetable.component:
            if timetable.on_plateau and not component.ready and not component.arguments.get("mode"):
                component.arguments["mode"] = loop.mode_of(self._watched, component.where)
            if component.target is lr_scheduler.OneCycleLR:
                _complete_one_cycle(component.arguments)
            rates = [group["lr"] for group in loop.optimizer.param_groups]
            self._scheduler = component.make(loop.optimizer, facts=timetable.facts | {"max_lr": rates})

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[None]:
        """Scales the rates for one step and puts them back, so that the scheduler never sees that."""
        if self._steps >= self._timetable.warmup_steps:
            yield
            return
        groups = self._loop.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = group["lr"] * ((self._steps + 1) / self._timetable.warmup_steps)
        yield
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    def after_step(self) -> None:
        self._steps += 1
        if self._scheduler and self._timetable.by_step:
            self._scheduler.step()

    def after_epoch(self) -> None:
        if isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
            if (value := self._loop.value(self._watched, "scheduler")) is not None:
                self._scheduler.step(value)
        elif self._scheduler and not self._timetable.by_step:
            self._scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's own state dict, and how far the warm-up has come."""
        return (self._scheduler.state_dict() if self._scheduler else {}) | {"stage_steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state.pop("stage_steps")
        if self._scheduler:
            self._scheduler.load_state_dict(state)


def _complete_one_cycle(arguments: dict[str, Any]) -> None:
    """OneCycleLR takes its length in two ways, and requires neither."""
    if arguments.keys() & {"epochs", "steps_per_epoch"}:
        arguments.setdefault("epochs", None)
        arguments.setdefault("steps_per_epoch", None)
    else:
        arguments.setdefault("total_steps", None)
