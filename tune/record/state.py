"""What a sweep's events add up to. Pure: no files, no clock."""

from bisect import insort
from dataclasses import dataclass, field
from typing import Any

from tune.record import events
from tune.record.events import Event, Judged, Origin, Status, SweepStatus, Trained
from tune.scoring import Rules, Standing

UNFINISHED = ("running", "interrupted")


@dataclass
class Attempt:
    slot: int
    began: float
    ended: float | None = None


@dataclass
class TrialState:
    number: int
    params: dict[str, Any]
    origin: Origin
    standing: Standing
    retry_of: int | None = None
    seed: int | None = None
    status: Status = "interrupted"
    error: str | None = None
    traceback: str | None = None
    epochs: list[Trained] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    verdicts: list[Judged] = field(default_factory=list)
    # The rung that the last epoch reached, until there is a verdict on it.
    waiting_at: int | None = None
    resume_epoch: int | None = None
    saved: dict[str, int] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def score(self) -> float | None:
        return None if self.status in ("diverged", "failed") else self.standing.score

    @property
    def best_epoch(self) -> int | None:
        return None if self.score is None else self.standing.best_epoch

    @property
    def can_win(self) -> bool:
        # Last values are comparable only at the end, while a best value is one that a checkpoint reached.
        return self.score is not None and (self.standing.rules.window is None or self.status == "completed")

    @property
    def checkpoint_epochs(self) -> dict[str, int]:
        """The epoch behind each checkpoint's name. With no score, the last epoch stands in for the best."""
        best = self.standing.best_epoch or self.resume_epoch
        return self.saved if best is None else {"best": best, **self.saved}

    def rank_key(self) -> tuple[float, int, int]:
        assert self.standing.score is not None and self.standing.best_epoch is not None
        return self.standing.rules.cost(self.standing.score), self.standing.best_epoch, self.number


@dataclass(frozen=True)
class Lead:
    """The best trial at some moment."""

    time: float
    number: int
    score: float
    best_epoch: int


@dataclass
class SweepState:
    rules: Rules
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

    def leaders(self, count: int) -> list[TrialState]:
        contenders = [trial for trial in self.unfinished.values() if trial.can_win]
        return sorted(self.ranked[:count] + contenders, key=TrialState.rank_key)[:count]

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
        elif self.latest and self.status != "completed":  # reruns take none of the search's time
            self.seconds += max(0.0, event.time - self.latest)
        self.latest = event.time
        match event:
            case events.Proposed(number, params, origin, retry_of, seed):
                trial = self.unfinished[number] = TrialState(
                    number, params, origin, Standing(self.rules), retry_of, seed
                )
                self.trials.append(trial)
            case events.Started(number, slot):
                self._start(self.trials[number], Attempt(slot, event.time))
            case events.Trained(number):
                self._train(self.trials[number], event)
            case events.Judged(number):
                self.trials[number].verdicts.append(event)
                self.trials[number].waiting_at = None
            case events.Ended(number):
                self._end(self.trials[number], event)
            case events.Closed(status, reason):
                self.abandon()
                self.status, self.reason = status, reason
                self._note_lead(self.best, event.time)

    def abandon(self) -> None:
        """There is no driver any more: what was running is interrupted."""
        for trial in self.unfinished.values():
            if trial.status == "running":
                trial.status, trial.attempts[-1].ended = "interrupted", self.latest
        if self.status == "running":
            self.status = "interrupted"

    def _start(self, trial: TrialState, attempt: Attempt) -> None:
        if trial.finished:  # a single run that failed, and is resumed
            self.finished.remove(trial)
            self.unfinished[trial.number] = trial
        trial.status, trial.error, trial.traceback = "running", None, None
        trial.attempts.append(attempt)

    def _train(self, trial: TrialState, event: Trained) -> None:
        trial.epochs.append(event)
        rung = trial.standing.add(event.epoch, event.values)
        trial.waiting_at = None if event.last else rung
        if event.checkpoint:
            trial.resume_epoch = event.epoch
            trial.saved.update(dict.fromkeys(event.saved, event.epoch))

    def _end(self, trial: TrialState, event: events.Ended) -> None:
        if trial.status == "running":
            trial.attempts[-1].ended = event.time
        trial.status, trial.error, trial.traceback = event.status, event.error, event.traceback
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
