"""Chooses the names under which an epoch's checkpoint is kept. The trial keeps `best` by itself."""

import math
import re

from tune.loop.state import Loop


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
