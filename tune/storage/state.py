"""What a sweep's events add up to. Pure: no files, no clock."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tune.scoring.objective import Objective, Point, RunningScore
from tune.scoring.pareto import beats, front_of, spread
from tune.storage import events
from tune.storage.events import Checked, Decided, Event, Steered, SweepStatus, Trained
from tune.storage.trials import WITHOUT_RESULT, Attempt, Training, TrialState, trial_objective


def points_of(trials: Iterable[TrialState]) -> dict[int, Point]:
    """By number, the results of those that have one."""
    return {trial.number: point for trial in trials if (point := trial.point)}


@dataclass(frozen=True)
class Lead:
    """The best trial at some moment."""

    time: float
    number: int
    score: float
    best_epoch: int


class Result(NamedTuple):
    """Where a trial stood at some point of its training."""

    number: int
    # From 0 after the first epoch to 1 at the trial's end, on a log scale.
    progress: float
    # None once it has diverged, failed or been rejected.
    point: Point | None


@dataclass
class Steering:
    """What `tune.steer` has asked for, besides the stops, which their trials hold."""

    requests: set[str] = field(default_factory=set)
    # By dotted path, the values that take the place of the space's.
    budget: dict[str, Any] = field(default_factory=dict)
    # The parameters that were added, and those of them that are no trial yet.
    added: list[dict[str, Any]] = field(default_factory=list)
    to_propose: list[dict[str, Any]] = field(default_factory=list)
    # It holds until the budget changes.
    finishing: bool = False


@dataclass
class SweepState:
    """All trials, and the indexes on them that decisions need. `apply` adds an event."""

    objective: Objective
    # Under `compare`: from a trial's parameters to the index of its option.
    option_of: Callable[[dict[str, Any]], int | None] | None = None
    trials: list[TrialState] = field(default_factory=list)
    status: SweepStatus = "interrupted"
    reason: str | None = None
    # Time under a driver, over all launches, up to the latest event.
    seconds: float = 0.0
    latest: float = 0.0
    applied: list[Event] = field(default_factory=list)
    unfinished: dict[int, TrialState] = field(default_factory=dict)
    # Finished trials: in the order of finishing, and those that can win from best to worst.
    finished: list[TrialState] = field(default_factory=list)
    ranked: list[TrialState] = field(default_factory=list)
    # With several objectives: the front of the finished trials, those on it that keep their checkpoints,
    # and those that the latest end has taken out of these.
    finished_front: dict[int, Point] = field(default_factory=dict)
    kept_front: set[int] = field(default_factory=set)
    left_front: set[int] = field(default_factory=set)
    # The lead after each end of a trial or of a launch.
    leads: list[Lead | None] = field(default_factory=list)
    launches: int = 0
    # Those in a row that were cut short before any epoch, with the present one.
    launches_in_vain: int = 0
    # The latest finding on all resumes, and by number, on those of single trials.
    resume_check: Checked | None = None
    lost_state: dict[int, Checked] = field(default_factory=dict)
    # For each rung, the results there in order, with their trials' numbers.
    rung_points: dict[int, list[tuple[Point, int]]] = field(default_factory=lambda: defaultdict(list))
    # In the order of their arrival: each trial's result at rungs that lie well apart, and at its end.
    results: list[Result] = field(default_factory=list)
    # The trials that go on whatever their rank: the checks, and the defaults.
    checks: list[TrialState] = field(default_factory=list)
    # In the order of their ends, those whose final result is known: they completed, broke, or were given up.
    trained_out: list[TrialState] = field(default_factory=list)
    epochs_trained: int = 0
    epochs_of_checks: int = 0
    steering: Steering = field(default_factory=Steering)

    def rivals(self, trial: TrialState, rung: int) -> list[tuple[Point, int]]:
        """The results that a trial is judged against at a rung, with its own, from the best on."""
        return self.of_option(trial.option, rung)

    def of_option(self, option: int | None, rung: int) -> list[tuple[Point, int]]:
        points = self.rung_points[rung]
        return [one for one in points if self.trials[one[1]].option == option] if self.option_of else points

    def ranked_by_option(self) -> dict[int, list[TrialState]]:
        """Each compared option's trials that can win, from the best on. The best option comes first."""
        ranked = defaultdict(list)
        for trial in self.leaders(len(self.trials)) if self.option_of else ():
            if trial.option is not None:
                ranked[trial.option].append(trial)
        return dict(ranked)

    def emptied(self) -> "SweepState":
        """The same sweep before its first event."""
        return SweepState(self.objective, self.option_of)

    def leaders(self, count: int) -> list[TrialState]:
        contenders = [trial for trial in self.unfinished.values() if trial.can_win]
        return sorted(self.ranked[:count] + contenders, key=TrialState.rank_key)[:count]

    @property
    def front(self) -> list[TrialState]:
        """The trials that can win, and that no other beats, in their order on the first objective."""
        contenders = self.leaders(len(self.trials))
        if not self.objective.others:
            return [trial for trial in contenders if trial.point == contenders[0].point]
        on_front = {*front_of(points_of(contenders))}
        return [trial for trial in contenders if trial.number in on_front]

    @property
    def leaderboard(self) -> list[TrialState]:
        """All trials: those that can win from the best to the worst, with the front first, then the rest."""
        front = {trial.number for trial in self.front}
        ranked = sorted(self.leaders(len(self.trials)), key=lambda trial: trial.number not in front)
        return ranked + [trial for trial in self.trials if not trial.can_win]

    @property
    def nearest(self) -> TrialState | None:
        """Of the trials that break a constraint, the one that comes nearest to meeting them."""
        infeasible = (trial for trial in self.trials if trial.point and trial.point.infeasible)
        return min(infeasible, key=TrialState.rank_key, default=None)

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
        if isinstance(event, Steered) and event.request in self.steering.requests:
            return None
        self.applied.append(event)
        if isinstance(event, Steered):  # its time is that of the request, when there may have been no driver
            return self._steer(event)
        if isinstance(event, events.Launched):
            self.abandon()
            self.status, self.reason, self.launches = "running", None, self.launches + 1
            self.launches_in_vain += 1
            for trial in self.unfinished.values():
                trial.status = "waiting" if trial.paused else trial.status
        elif self.latest and self.status != "completed":  # reruns take none of the search's time
            self.seconds += max(0.0, event.time - self.latest)
        self.latest = event.time
        match event:
            case events.Proposed():
                self._propose(event)
            case events.Started(number):
                self._start(self.trials[number], event)
            case events.Trained(number):
                self._train(self.trials[number], event)
            case events.Restarted(number, repeat):
                trial = self.trials[number]
                trial.trainings[repeat].next_version = trial.restarts = trial.restarts + 1
                trial.restarted_in.add(self.launches)
            case events.Replaced(number):
                self._replace(self.trials[number], event)
            case events.Retrained(number, epoch, value, repeat):
                self.trials[number].trainings[repeat].retrained[epoch] = value
            case events.Decided(number):
                self._judge(self.trials[number], event)
            case events.Ended(number) if number in self.unfinished:  # format 3 could record an end twice
                self._end(self.trials[number], event)
            case events.Checked("resume", number=None):
                self.resume_check = event
            case events.Checked("resume", number=int(number)):
                self.lost_state[number] = event
            case events.Closed(status, reason):
                self.abandon()
                self.status, self.reason = status, reason
                self._note_lead(self.best, event.time)
                if status != "interrupted":
                    self.launches_in_vain = 0
                for trial in self.unfinished.values() if status == "failed" else ():
                    trial.restarted_in.clear()  # the user has been told, and may have given it more time
        return None

    def abandon(self) -> None:
        """There is no driver any more: what was running or waiting is interrupted."""
        for trial in self.unfinished.values():
            if trial.status == "running":
                trial.attempts[-1].ended = self.latest
            trial.status = "interrupted"
        for trial in self.trials:
            for training in trial.trainings:
                training.next_version = None
        if self.status == "running":
            self.status = "interrupted"

    def _steer(self, event: Steered) -> None:
        steering = self.steering
        steering.requests.add(event.request)
        if event.key == "stop":
            if trial := self.unfinished.get(event.value):
                trial.stop_requested = True
        elif event.key == "add":
            steering.added.append(event.value)
            steering.to_propose.append(event.value)
        elif event.key == "finish":
            steering.finishing = event.value
        else:
            steering.budget[event.key], steering.finishing = event.value, False

    def _propose(self, event: events.Proposed) -> None:
        objective = trial_objective(self.objective, event.params)
        if event.origin == "test":
            objective = replace(objective, repeats=1)
        trainings = [Training(RunningScore(objective))]
        trial = TrialState(event.number, event.params, event.origin, trainings, event.retry_of, event.seed)
        trial.option = self.option_of(event.params) if self.option_of else None
        self.unfinished[trial.number] = trial
        self.trials.append(trial)
        if trial.is_unjudged:
            self.checks.append(trial)
        if event.origin == "added":
            self.steering.to_propose.remove(event.params)

    def _start(self, trial: TrialState, event: events.Started) -> None:
        if trial.finished:  # a single run that failed, and is resumed
            self.finished.remove(trial)
            self.unfinished[trial.number] = trial
            for rung, point in trial.rung_points.items():
                insort(self.rung_points[rung], (point, trial.number))
        if trial.status == "interrupted" and trial.attempts and not trial.training.epochs:
            trial.restarted_in.add(self.launches)
        if event.repeat > trial.training.repeat:
            trial.trainings.append(trial.training.following())
            trial.pending_rung = None
        trial.status, trial.error, trial.traceback = "running", None, None
        trial.attempts.append(Attempt(event.slot, event.time))

    def _train(self, trial: TrialState, event: Trained) -> None:
        running_score = trial.training.running_score
        passed = len(running_score.rung_points)
        rung = trial.training.add(event)
        self.epochs_trained += not event.repeat
        self.epochs_of_checks += not event.repeat and trial.checked_at is not None
        for reached in running_score.objective.rungs[passed : len(running_score.rung_points)]:
            self._enter_rung(trial, reached, running_score.rung_points[reached])
        trial.pending_rung = None if event.last else rung
        trial.restarted_in.clear()
        self.launches_in_vain = 0

    def _replace(self, trial: TrialState, event: events.Replaced) -> None:
        """The decisions that were taken on the old epochs stay. All later ones go by the new."""
        old, point = trial.trainings[event.repeat], trial.point
        running_score = RunningScore(old.running_score.objective)
        trial.restarts += old.next_version is None
        new = Training(running_score, event.repeat, complete=old.complete, version=trial.restarts)
        for done in event.epochs:
            new.add(done)
        trial.trainings[event.repeat] = new
        for rung in old.running_score.rung_points:
            if (entry := (trial.rung_points.pop(rung), trial.number)) in self.rung_points[rung]:
                self.rung_points[rung].remove(entry)
        for rung, reached in running_score.rung_points.items():
            trial.rung_points[rung] = reached
            insort(self.rung_points[rung], (reached, trial.number))
        if trial.pending_rung not in trial.rung_points or len(new.epochs) < len(old.epochs):
            trial.pending_rung = None
        if trial.epochs_noted and trial.point and trial.point != point:
            self._note_result(trial, trial.point)
        if trial.finished:
            self._rank_again(trial, event.time)

    def _rank_again(self, changed: TrialState, time: float) -> None:
        if changed.point and changed.point.infeasible:
            changed.status = "infeasible"
        contenders = [trial for trial in self.finished if trial.can_win]
        self.ranked = sorted(contenders, key=TrialState.rank_key)
        self.finished_front, self.kept_front = {}, set()
        for trial in contenders:
            self._enter_front(trial)
        self._note_lead(next(iter(self.ranked), None), time)

    def _enter_rung(self, trial: TrialState, rung: int, point: Point) -> None:
        trial.rung_points[rung] = point
        insort(self.rung_points[rung], (point, trial.number))
        if trial.total_epochs >= 2 * trial.epochs_noted:
            self._note_result(trial, point)

    def _note_result(self, trial: TrialState, point: Point | None) -> None:
        whole, trial.epochs_noted = trial.max_epochs * trial.objective.repeats, trial.total_epochs
        is_over = point is None or whole == 1 or (trial.finished and not trial.was_stopped)
        progress = 1.0 if is_over else min(1.0, math.log(trial.total_epochs) / math.log(whole))
        self.results.append(Result(trial.number, progress, point))

    def _judge(self, trial: TrialState, event: Decided) -> None:
        trial.decisions.append(event)
        if event.is_check:
            trial.checked_at = event.rung
            self.checks.append(trial)
        trial.pending_rung = None
        if trial.status == "waiting":
            trial.status = "interrupted"

    def _end(self, trial: TrialState, event: events.Ended) -> None:
        if trial.status == "running":
            trial.attempts[-1].ended, trial.unscored = event.time, event.unscored
        trial.status, trial.error, trial.traceback = event.status, event.error, event.traceback
        trial.training.next_version = None
        if event.unread is not None:
            trial.unread = frozenset(event.unread).intersection(
                event.unread if trial.unread is None else trial.unread
            )
        trial.own_seeds = event.seeds | trial.own_seeds
        is_given_up = event.status == "stopped" and trial.checked_at is not None and not trial.stop_requested
        if not trial.repeats_done and (is_given_up or event.status in ("completed", *WITHOUT_RESULT)):
            self.trained_out.append(trial)
        trial.training.complete |= event.status == "completed"
        trial.was_stopped, point, self.left_front = event.status == "stopped", trial.point, set()
        if trial.finished and point and point.infeasible:
            trial.status = "infeasible"
        elif event.status == "completed" and trial.between_repeats and point:
            trial.status, trial.pending_rung = "interrupted", None
            if trial.repeats_done in self.objective.repeat_rungs:
                # Counted in epochs, like the rungs before it.
                trial.pending_rung = trial.repeats_done * self.objective.epochs
                self._enter_rung(trial, trial.pending_rung, point)
        elif event.status == "waiting" and trial.pending_rung is not None:
            trial.paused_at.append(trial.pending_rung)
        elif event.status == "waiting":  # a resume has taken its rung away
            trial.status = "interrupted"
        if trial.finished:
            self._leave_rungs(trial)
            if trial.status in WITHOUT_RESULT or (point and trial.total_epochs > trial.epochs_noted):
                self._note_result(trial, point)
            del self.unfinished[trial.number]
            self.finished.append(trial)
            if trial.can_win:
                insort(self.ranked, trial, key=TrialState.rank_key)
                self._enter_front(trial)
            self._note_lead(next(iter(self.ranked), None), event.time)

    def _leave_rungs(self, trial: TrialState) -> None:
        """A trial that has dropped out of the running must keep nobody else out."""
        dropped_out = trial.status == "infeasible" or (trial.stop_requested and not trial.can_win)
        for rung, point in trial.rung_points.items():
            if trial.status in WITHOUT_RESULT or (dropped_out and not point.infeasible):
                self.rung_points[rung].remove((point, trial.number))

    def _enter_front(self, trial: TrialState) -> None:
        """One that has lost its checkpoint never returns to `kept_front`."""
        point, front = trial.rank_key()[0], self.finished_front
        if not self.objective.others or any(beats(other, point) for other in front.values()):
            return
        front = {number: other for number, other in front.items() if not beats(point, other)}
        self.finished_front = front = front | {trial.number: point}
        contenders = (self.kept_front & front.keys()) | {trial.number}
        entrants = sorted(contenders, key=lambda number: self.trials[number].rank_key())
        # A trial that was stopped takes no place from one that was trained to the end.
        whole = [number for number in entrants if not self.trials[number].was_stopped]
        kept = spread(whole, front, self.objective.front_size)
        stopped = [number for number in entrants if number not in whole]
        kept += spread(stopped, front, self.objective.front_size - len(kept))
        self.kept_front, self.left_front = {*kept}, self.kept_front - {*kept}

    def _note_lead(self, best: TrialState | None, time: float) -> None:
        if best is None or best.score is None or best.best_epoch is None:
            self.leads.append(None)
        else:
            self.leads.append(Lead(time, best.number, best.score, best.best_epoch))
