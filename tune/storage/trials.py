"""One trial, as a sweep's events have it so far. Pure: no files, no clock."""

from dataclasses import dataclass, field, replace
from statistics import stdev
from typing import Any

from tune.scoring.objective import Objective, Point, RunningScore, mean_point
from tune.space import look_up
from tune.storage.events import Decided, Origin, Status, Trained

UNFINISHED = ("running", "waiting", "interrupted")
WITHOUT_RESULT = ("diverged", "failed", "rejected")


def trial_objective(sweep: Objective, params: dict[str, Any]) -> Objective:
    """The sweep's objective, as it holds for the trial with these parameters."""
    return sweep if sweep.epochs_from is None else sweep.ending_at(int(look_up(params, sweep.epochs_from)))


@dataclass
class Attempt:
    """One stay of a trial in a slot."""

    slot: int
    began: float
    ended: float | None = None


@dataclass
class Training:
    """One training of a trial's configuration. A trial has one for each repeat that it has begun."""

    running_score: RunningScore
    repeat: int = 0
    epochs: list[Trained] = field(default_factory=list)
    resume_epoch: int | None = None
    saved: dict[str, int] = field(default_factory=dict)
    complete: bool = False
    # Which of the trial's restarts it comes from, and that of one which is under way to replace it.
    version: int = 0
    next_version: int | None = None
    # From format 3. For each epoch whose checkpoint was written anew, the metric that time.
    retrained: dict[int, float | None] = field(default_factory=dict)

    def add(self, done: Trained) -> int | None:
        """Counts an epoch. Returns the rung that it has reached, if any."""
        self.epochs.append(done)
        if done.checkpoint:
            self.resume_epoch = done.epoch
            self.saved.update(dict.fromkeys(done.saved, done.epoch))
        return self.running_score.add(done.epoch, done.values, done.trained)

    @property
    def checkpoint_epochs(self) -> dict[str, int]:
        """The epoch behind each checkpoint's name. With no score, the last epoch stands in for the best."""
        best = self.running_score.best_epoch or self.resume_epoch
        return self.saved if best is None else {"best": best, **self.saved}

    @property
    def needed_epochs(self) -> set[int]:
        """Those whose checkpoints it needs in order to go on."""
        epochs = {self.resume_epoch, *self.checkpoint_epochs.values()}
        return {epoch for epoch in epochs if epoch and self.epochs[epoch - 1].checkpoint}

    @property
    def retrained_value(self) -> float | None:
        """The metric of its best checkpoint, if that was trained again and came out differently."""
        value = self.retrained.get(self.running_score.best_epoch or 0)
        return None if value == self.scored_values.get(self.running_score.objective.metric) else value

    @property
    def scored_values(self) -> dict[str, float]:
        """All that was reported in the scored epoch."""
        best = self.running_score.best_epoch
        return {} if best is None else self.epochs[best - 1].values

    @property
    def divergence(self) -> str | None:
        """Why its last epoch has diverged, if it has."""
        if not self.epochs:
            return None
        return self.running_score.objective.divergence(self.epochs[-1].values, self.epochs[-1].weights_finite)

    def following(self) -> "Training":
        """The next repeat. It has no rungs: only a trial's first training is judged epoch by epoch."""
        return Training(RunningScore(replace(self.running_score.objective, rungs=())), self.repeat + 1)


@dataclass
class TrialState:
    """One configuration and its trainings. Its epochs, curves and best epoch are those of the first."""

    number: int
    params: dict[str, Any]
    origin: Origin
    trainings: list[Training]
    retry_of: int | None = None
    seed: int | None = None
    # Under `compare`, the index of its option.
    option: int | None = None
    status: Status = "interrupted"
    error: str | None = None
    traceback: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[Decided] = field(default_factory=list)
    # Its result at each rung that it has reached.
    rung_points: dict[int, Point] = field(default_factory=dict)
    # The rung that it reached last, until there is a decision on it.
    pending_rung: int | None = None
    # The rung at which it was behind, and went on as a check.
    checked_at: int | None = None
    # The rungs at which it gave up its slot.
    paused_at: list[int] = field(default_factory=list)
    own_seeds: dict[str, int] = field(default_factory=dict)
    # The epochs that it had trained at its latest entry in the sweep's results.
    epochs_noted: int = 0
    # How often it has trained again from the start, and in which launches since its last new epoch.
    restarts: int = 0
    restarted_in: set[int] = field(default_factory=set)
    stop_requested: bool = False
    # Also true of an infeasible trial that was stopped.
    was_stopped: bool = False
    # The epochs that a command had trained beyond its last recorded one, when it last left its slot.
    unscored: int = 0
    # The searched parameters that none of its attempts has read. None until one has told.
    unread: frozenset[str] | None = None

    @property
    def training(self) -> Training:
        """The latest one."""
        return self.trainings[-1]

    @property
    def objective(self) -> Objective:
        return self.trainings[0].running_score.objective

    @property
    def epochs(self) -> list[Trained]:
        return self.trainings[0].epochs

    @property
    def epoch(self) -> int:
        """The last epoch that it has trained, or 0."""
        return len(self.epochs)

    @property
    def total_epochs(self) -> int:
        """Over all repeats."""
        return sum(len(training.epochs) for training in self.trainings)

    @property
    def max_epochs(self) -> int:
        """The epoch with which a training is complete."""
        return self.objective.epochs

    @property
    def repeats_done(self) -> int:
        return self.training.repeat + self.training.complete

    @property
    def between_repeats(self) -> bool:
        return self.training.complete and self.repeats_done < self.objective.repeats

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def paused(self) -> bool:
        """It waits for a promotion. With no driver its status is `interrupted`, and this stays true."""
        return self.paused_at[-1:] == [self.pending_rung]

    @property
    def is_unjudged(self) -> bool:
        """The defaults and the probes run to the last epoch, whatever the scheduler says."""
        return self.origin in ("defaults", "probe")

    @property
    def undecided(self) -> bool:
        """It has reached a rung, and has been neither continued, stopped nor paused there."""
        is_settled = self.paused or self.is_unjudged or self.training.divergence
        return self.pending_rung is not None and not is_settled

    @property
    def at_rung(self) -> tuple[int, Point]:
        """The rung that awaits a decision, and the result there."""
        assert self.pending_rung is not None
        return self.pending_rung, self.rung_points[self.pending_rung]

    @property
    def can_pause(self) -> bool:
        """Whether it could continue later: from its last epoch's checkpoint, or with its next repeat."""
        return self.between_repeats or any(done.resumable for done in self.training.epochs[-1:])

    def curve(self, name: str | None = None) -> dict[int, float]:
        """The values reported under a name, by epoch. By default those of the sweep's metric."""
        name = name or self.objective.metric
        return {done.epoch: done.values[name] for done in self.epochs if name in done.values}

    @property
    def point(self) -> Point | None:
        """Its result so far, feasible or not. Under `repeats`, the mean of those that are complete."""
        if self.status in WITHOUT_RESULT:
            return None
        if self.repeats_done < 2:
            return self.trainings[0].running_score.point
        return mean_point([point for one in self._counted if (point := one.running_score.point)])

    @property
    def score(self) -> float | None:
        point = self.point
        return None if point is None or self.status == "infeasible" else self.objective.cost(point.costs[0])

    @property
    def scores(self) -> dict[str, float]:
        """The value of each objective that it has reported."""
        point, values = self.point, self.trainings[0].scored_values
        scores = {} if point is None else self.objective.scores(point)
        return {name: score for name, score in scores.items() if name in values}

    @property
    def values(self) -> dict[str, float]:
        """All that it reported in its scored epoch. Under `repeats`, each name's mean."""
        reported = [training.scored_values for training in self._counted] if self.point else [{}]
        names = [name for name in reported[0] if all(name in values for values in reported)]
        return {name: sum(values[name] for values in reported) / len(reported) for name in names}

    @property
    def repeat_scores(self) -> list[float]:
        """The score of each complete training."""
        scores = (training.running_score.score for training in self.trainings if training.complete)
        return [score for score in scores if score is not None]

    @property
    def spread(self) -> float | None:
        """The standard deviation of its repeats' scores."""
        return stdev(self.repeat_scores) if self.score is not None and self.repeats_done > 1 else None

    @property
    def best_epoch(self) -> int | None:
        return None if self.score is None else self.trainings[0].running_score.best_epoch

    @property
    def feasible(self) -> bool:
        return (point := self.point) is not None and not point.violation

    @property
    def can_win(self) -> bool:
        # Last values and means are comparable only at the end. A best value is one that a checkpoint reached.
        at_any_time = self.objective.window is None and self.objective.repeats == 1
        return self.feasible and (at_any_time or self.status == "completed")

    def rank_key(self) -> tuple[Point, int, int]:
        point, best_epoch = self.point, self.trainings[0].running_score.best_epoch
        assert point is not None and best_epoch is not None
        return point, best_epoch, self.number

    @property
    def _counted(self) -> list[Training]:
        return self.trainings[: max(1, self.repeats_done)]
