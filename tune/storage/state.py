"""What a sweep's events add up to. Pure: no files, no clock."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tune.scoring import Objective, RunningScore
from tune.space.values import look_up
from tune.storage import events
from tune.storage.events import Checked, Decided, Event, Origin, Shortcut, Status, SweepStatus, Trained

UNFINISHED = ("running", "waiting", "interrupted")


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
class TrialState:
    """One trial, as the journal has it so far."""

    number: int
    params: dict[str, Any]
    origin: Origin
    running_score: RunningScore
    retry_of: int | None = None
    seed: int | None = None
    status: Status = "interrupted"
    error: str | None = None
    traceback: str | None = None
    epochs: list[Trained] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[Decided] = field(default_factory=list)
    # The rung that the last epoch reached, until there is a decision on it.
    pending_rung: int | None = None
    # The rungs at which it gave up its slot.
    paused_at: list[int] = field(default_factory=list)
    resume_epoch: int | None = None
    saved: dict[str, int] = field(default_factory=dict)
    own_seeds: dict[str, int] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def paused(self) -> bool:
        """It waits for a promotion. With no driver its status is `interrupted`, and this stays true."""
        return self.paused_at[-1:] == [self.pending_rung]

    @property
    def is_baseline(self) -> bool:
        """The defaults run to the last epoch, whatever the scheduler says."""
        return self.origin == "defaults"

    @property
    def undecided(self) -> bool:
        """Its last epoch reached a rung, and it has been neither continued, stopped nor paused there."""
        return self.pending_rung is not None and not (self.paused or self.is_baseline or self._has_diverged())

    @property
    def at_rung(self) -> tuple[int, float]:
        """The rung that awaits a decision, and the score there."""
        assert self.pending_rung is not None
        return self.pending_rung, self.running_score.rung_scores[self.pending_rung]

    @property
    def can_pause(self) -> bool:
        """Whether it could continue from its last epoch's checkpoint."""
        return bool(self.epochs) and self.epochs[-1].resumable

    @property
    def epoch(self) -> int:
        """The last epoch that it has trained, or 0."""
        return len(self.epochs)

    @property
    def max_epochs(self) -> int:
        """The epoch with which it is complete."""
        return self.running_score.objective.epochs

    def curve(self, name: str | None = None) -> dict[int, float]:
        """The values reported under a name, by epoch. By default those of the sweep's metric."""
        name = name or self.running_score.objective.metric
        return {done.epoch: done.values[name] for done in self.epochs if name in done.values}

    def _has_diverged(self) -> bool:
        latest = self.epochs[-1]
        return self.running_score.objective.divergence(latest.values, latest.weights_finite) is not None

    @property
    def score(self) -> float | None:
        return None if self.status in ("diverged", "failed") else self.running_score.score

    @property
    def best_epoch(self) -> int | None:
        return None if self.score is None else self.running_score.best_epoch

    @property
    def can_win(self) -> bool:
        # Last values are comparable only at the end, while a best value is one that a checkpoint reached.
        return self.score is not None and (
            self.running_score.objective.window is None or self.status == "completed"
        )

    @property
    def checkpoint_epochs(self) -> dict[str, int]:
        """The epoch behind each checkpoint's name. With no score, the last epoch stands in for the best."""
        best = self.running_score.best_epoch or self.resume_epoch
        return self.saved if best is None else {"best": best, **self.saved}

    def rank_key(self) -> tuple[float, int, int]:
        assert self.running_score.score is not None and self.running_score.best_epoch is not None
        return (
            self.running_score.objective.cost(self.running_score.score),
            self.running_score.best_epoch,
            self.number,
        )


@dataclass(frozen=True)
class Lead:
    """The best trial at some moment."""

    time: float
    number: int
    score: float
    best_epoch: int


@dataclass
class SweepState:
    """All trials, and the indexes on them that decisions need. `apply` adds an event."""

    objective: Objective
    trials: list[TrialState] = field(default_factory=list)
    status: SweepStatus = "interrupted"
    reason: str | None = None
    # Time under a driver, over all launches, up to the latest event.
    seconds: float = 0.0
    latest: float = 0.0
    unfinished: dict[int, TrialState] = field(default_factory=dict)
    # Finished trials: in the order of finishing, and those that can win from best to worst.
    finished: list[TrialState] = field(default_factory=list)
    ranked: list[TrialState] = field(default_factory=list)
    # The lead after each end of a trial or of a launch.
    leads: list[Lead | None] = field(default_factory=list)
    # The latest finding on each shortcut.
    checks: dict[Shortcut, Checked] = field(default_factory=dict)
    # For each rung, the costs there in order. A trial that diverged or failed must keep nobody out.
    rung_costs: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))

    def leaders(self, count: int) -> list[TrialState]:
        contenders = [trial for trial in self.unfinished.values() if trial.can_win]
        return sorted(self.ranked[:count] + contenders, key=TrialState.rank_key)[:count]

    @property
    def done(self) -> int:
        """The trials that are finished or have waited for a promotion. It never falls."""
        return len(self.finished) + sum(bool(trial.paused_at) for trial in self.unfinished.values())

    @property
    def best(self) -> TrialState | None:
        return next(iter(self.leaders(1)), None)

    @property
    def baseline(self) -> TrialState | None:
        return next((trial for trial in reversed(self.trials) if trial.origin == "defaults"), None)

    def apply(self, event: Event) -> None:
        if isinstance(event, events.Launched):
            self.abandon()
            self.status, self.reason = "running", None
            for trial in self.unfinished.values():
                trial.status = "waiting" if trial.paused else trial.status
        elif self.latest and self.status != "completed":  # reruns take none of the search's time
            self.seconds += max(0.0, event.time - self.latest)
        self.latest = event.time
        match event:
            case events.Proposed(number, params, origin, retry_of, seed):
                trial = self.unfinished[number] = TrialState(
                    number,
                    params,
                    origin,
                    RunningScore(trial_objective(self.objective, params)),
                    retry_of,
                    seed,
                )
                self.trials.append(trial)
            case events.Started(number, slot):
                self._start(self.trials[number], Attempt(slot, event.time))
            case events.Trained(number):
                self._train(self.trials[number], event)
            case events.Decided(number):
                self._judge(self.trials[number], event)
            case events.Ended(number):
                self._end(self.trials[number], event)
            case events.Checked(shortcut):
                self.checks[shortcut] = event
            case events.Closed(status, reason):
                self.abandon()
                self.status, self.reason = status, reason
                self._note_lead(self.best, event.time)

    def abandon(self) -> None:
        """There is no driver any more: what was running or waiting is interrupted."""
        for trial in self.unfinished.values():
            if trial.status == "running":
                trial.attempts[-1].ended = self.latest
            trial.status = "interrupted"
        if self.status == "running":
            self.status = "interrupted"

    def _start(self, trial: TrialState, attempt: Attempt) -> None:
        if trial.finished:  # a single run that failed, and is resumed
            self.finished.remove(trial)
            self.unfinished[trial.number] = trial
            self._enter_rungs(trial)
        trial.status, trial.error, trial.traceback = "running", None, None
        trial.attempts.append(attempt)

    def _train(self, trial: TrialState, event: Trained) -> None:
        trial.epochs.append(event)
        passed = len(trial.running_score.rung_scores)
        rung = trial.running_score.add(event.epoch, event.values, event.trained)
        self._enter_rungs(trial, skip=passed)
        trial.pending_rung = None if event.last else rung
        if event.checkpoint:
            trial.resume_epoch = event.epoch
            trial.saved.update(dict.fromkeys(event.saved, event.epoch))

    def _enter_rungs(self, trial: TrialState, skip: int = 0) -> None:
        for rung, score in [*trial.running_score.rung_scores.items()][skip:]:
            insort(self.rung_costs[rung], self.objective.cost(score))

    def _judge(self, trial: TrialState, event: Decided) -> None:
        trial.decisions.append(event)
        trial.pending_rung = None
        if trial.status == "waiting":
            trial.status = "interrupted"

    def _end(self, trial: TrialState, event: events.Ended) -> None:
        if trial.status == "running":
            trial.attempts[-1].ended = event.time
        trial.status, trial.error, trial.traceback = event.status, event.error, event.traceback
        trial.own_seeds = event.seeds | trial.own_seeds
        if event.status == "waiting" and trial.pending_rung is not None:
            trial.paused_at.append(trial.pending_rung)
        elif event.status == "waiting":  # a resume has taken its rung away
            trial.status = "interrupted"
        elif event.status in ("diverged", "failed"):
            for rung, score in trial.running_score.rung_scores.items():
                self.rung_costs[rung].remove(self.objective.cost(score))
        if trial.finished:
            del self.unfinished[trial.number]
            self.finished.append(trial)
            if trial.can_win:
                insort(self.ranked, trial, key=TrialState.rank_key)
            self._note_lead(next(iter(self.ranked), None), event.time)

    def _note_lead(self, best: TrialState | None, time: float) -> None:
        if best is None or best.score is None or best.best_epoch is None:
            self.leads.append(None)
        else:
            self.leads.append(Lead(time, best.number, best.score, best.best_epoch))
