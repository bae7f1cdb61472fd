"""What the parts of the loop share, and what a callback is given."""

import copy
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tune.distributed import fsdp
from tune.errors import InputError, did_you_mean
from tune.loop.data import Data
from tune.loop.measuring import Meter
from tune.loop.model import build_model, shard_model
from tune.loop.settings import Settings
from tune.loop.task import Task
from tune.trial.trial import Trial


class Loop:
    """The state of a running `tune.fit`. `docs/fit.md` lists what a callback may use."""

    optimizer: torch.optim.Optimizer
    meter: Meter

    def __init__(self, trial: Trial, settings: Settings) -> None:
        self.trial, self.settings = trial, settings
        self.data = Data(settings)
        self.classes = self._settle_classes()
        facts = {"num_classes": self.classes and len(self.classes), "epochs": trial.max_epochs}
        self.task = Task(settings, trial.device, facts)
        self.model = build_model(settings, trial, self.task, self.data, facts)
        # The first weights of the averages. A sharded model cannot be copied.
        self.copies = {name: copy.deepcopy(self.model) for name in ("ema", "swa") if getattr(settings, name)}
        for model in (self.model, *self.copies.values()):
            shard_model(model, settings, trial)
        trial.keep(model=self.model)
        self.stage: str | None = None
        self.lr = 0.0
        self.losses: dict[str, Any] = {}
        self.values: dict[str, float] = {}
        self.validation_skipped = False
        self.stop = False
        self.listeners: list[Callable[[Mapping[str, Any]], None]] = []

    @property
    def epoch(self) -> int:
        return self.trial.epoch

    @property
    def step(self) -> int:
        """Optimizer steps taken, over all epochs and stages."""
        return self.memory.get("step", 0)

    @property
    def memory(self) -> dict[str, Any]:
        """The loop's own corner of the checkpoint."""
        return self.trial.state.setdefault("fit", {})

    @property
    def diverged(self) -> bool:
        """A loss that overflowed is not enough: the scaler skips such a step."""
        if math.isfinite(self.values["train/loss"]):
            return False
        broken = any(not bool(fsdp.local(weight).isfinite().all()) for weight in self.model.parameters())
        return any(self.trial.gather(broken)) if fsdp.is_sharded(self.model) else broken

    def value(self, name: str, asker: str = "callback") -> float | None:
        """This epoch's value of a name, or None when the epoch did not measure it."""
        if name in self.values:
            return self.values[name]
        swa_to_come = "/swa/" in name and self.settings.swa and "swa" not in self.memory
        if self.diverged or swa_to_come or self.validation_skipped:
            return None
        hint = did_you_mean(name, self.values) or f" It measures {', '.join(self.values)}"
        raise InputError(f"{asker} watches {name}, which the loop does not measure.{hint}")

    def mode_of(self, name: str, asker: str) -> str:
        """Whether a value should go up or down, where that is known."""
        if name == self.trial.metric:
            return self.trial.mode
        if name.endswith("loss"):
            return "min"
        raise InputError(f"{asker} watches {name}. Add mode: min or mode: max")

    def log(self, values: Mapping[str, Any]) -> None:
        """Step metrics, at the present step."""
        self.trial.log(values, self.step)
        for listener in self.listeners:
            listener(values)

    def report(self, values: Mapping[str, float]) -> None:
        # These are means over all workers already.
        if self.trial.rank == 0:
            self.trial.report(values)

    def _settle_classes(self) -> list[Any] | None:
        """Puts the class mapping in the checkpoint, and refuses data that would give it another meaning."""
        state, found = self.trial.state, self.data.classes()
        if found and "classes" not in state:
            state["classes"], self.memory["classes_from_data"] = found, True
        elif found and self.memory.get("classes_from_data") and found != state["classes"]:
            raise InputError(f"the checkpoint has the classes {state['classes']}, but the data has {found}")
        return state.get("classes")


def save_checkpoints(loop: Loop) -> None:
    plan, trial = loop.settings.save, loop.trial
    if plan.last:
        trial.save("last")
    on_the_beat = plan.every and loop.epoch % plan.every == 0
    if on_the_beat or (plan.when and plan.when.passed_by(loop.value(plan.when.metric, "save.when"))):
        trial.save(f"epoch_{loop.epoch}")
    records = loop.memory.setdefault("best", {})
    for name, mode in plan.best.items():
        value = loop.value(name, "save.best")
        if value is not None and improves(value, records.get(name), mode):
            records[name] = value
            trial.save("best_" + re.sub(r"[^\w@-]", "_", name))


def improves(value: float, record: float | None, mode: str, margin: float = 0) -> bool:
    """A tie goes to the earlier epoch, as it does for the trial's score."""
    if record is None:
        return math.isfinite(value)
    return value < record - margin if mode == "min" else value > record + margin
