"""The one rule for scores, rungs and divergence. Workers and the driver both apply it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal


def scored_model(names: Iterable[str], metric: str) -> str | None:
    """Which of the kept models the metric is about: with val/ema/accuracy, the one that is kept as ema."""
    kept = [*names]
    return next(
        (name for name in [*(n for n in kept if f"/{n}/" in metric), "model", *kept] if name in kept), None
    )


@dataclass(frozen=True)
class Objective:
    """What a sweep optimises, and over how many epochs."""

    metric: str
    mode: Literal["min", "max"]
    epochs: int
    # The epochs after which the scheduler decides.
    rungs: Sequence[int] = ()
    # None scores the best epoch. A number scores the mean of that many last values.
    window: int | None = None
    # The path of the parameter that gives each trial its own `epochs`. The sweep's is then the largest.
    epochs_from: str | None = None

    def ending_at(self, epochs: int) -> "Objective":
        """The objective of a trial with a last epoch of its own, which has only the rungs before that.

        At a rung that is its last epoch it does not compete, or it would take a place that it cannot use.
        """
        return replace(self, epochs=epochs, rungs=self.rungs[: bisect_left(self.rungs, epochs)])

    def cost(self, score: float) -> float:
        """The score turned so that lower is better in both modes."""
        return score if self.mode == "min" else -score

    def is_metric_or_loss(self, name: str) -> bool:
        return name == self.metric or name.lower().endswith("loss")

    def divergence(self, values: Mapping[str, float], weights_finite: bool = False) -> str | None:
        """Why an epoch with these values has diverged, if it has. A loss counts only if the weights broke."""
        for name, value in values.items():
            counts = name == self.metric if weights_finite else self.is_metric_or_loss(name)
            if counts and not math.isfinite(value):
                return f"{name} is {value}"
        return None


@dataclass
class RunningScore:
    """A trial's score so far, built up epoch by epoch."""

    objective: Objective
    score: float | None = None
    best_epoch: int | None = None
    rung_scores: dict[int, float] = field(default_factory=dict)
    recent: list[float] = field(default_factory=list)

    def add(self, epoch: int, values: Mapping[str, float], trained: bool = True) -> int | None:
        """Counts an epoch. Returns the rung at which the trial is now to be judged, if there is one."""
        objective = self.objective
        value = values.get(objective.metric)
        if value is None or not math.isfinite(value):
            return None
        if objective.window is not None:
            self.recent = [*self.recent, value][-objective.window :]
            self.score, self.best_epoch = math.fsum(self.recent) / len(self.recent), epoch
        elif self.score is None or objective.cost(value) < objective.cost(self.score):
            self.score, self.best_epoch = value, epoch
        if not trained:
            return None
        # A loop that validates rarely can pass several rungs at once. The highest one decides.
        reached = objective.rungs[len(self.rung_scores) : bisect_right(objective.rungs, epoch)]
        self.rung_scores.update(dict.fromkeys(reached, self.score))
        return reached[-1] if reached and epoch < objective.epochs else None
