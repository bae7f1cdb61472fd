"""Audits early stopping: trains stopped trials to the end, to see if early ranks predicted final ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import StatisticsError, correlation

from tune.analysis.ranking import normalized_ranks
from tune.config import SweepConfig
from tune.scoring.objective import RunningScore
from tune.scoring.pareto import beats
from tune.storage.reruns import Rerun
from tune.storage.state import SweepState, points_of
from tune.storage.trials import TrialState

_FEWEST_CURVES = 5
_PREDICTIVE = 0.5


@dataclass(frozen=True)
class Audit:
    """The result of training a sample of the stopped trials to the end."""

    # Each stopped trial of the sample, with its full run.
    pairs: list[tuple[TrialState, TrialState]]
    # Those whose full run beat the sweep's winner, or would be on its front; the best first.
    missed: list[tuple[TrialState, TrialState]]
    # How many whole curves there are: the sample's, and the completed trials'.
    curves: int
    # By epoch, Spearman's correlation of the scores so far with the final ones. Empty with too few curves.
    agreement: dict[int, float]
    # The first epoch at which stopping is safe. It is the last epoch if it never is, and None if unknown.
    grace: int | None
    # The places of the sample's trials among all that were stopped, from 1 for the best start.
    places: list[int]
    stopped: int


def _stopped(state: SweepState) -> list[int]:
    """From the best start to the worst."""
    ranks = normalized_ranks(state)
    stopped = [trial.number for trial in state.finished if trial.was_stopped and not trial.stop_requested]
    return sorted(stopped, key=lambda number: (-ranks.get(number, 0), number))


def wanted_for_audit(
    config: SweepConfig, state: SweepState, ended: Mapping[Rerun, TrialState]
) -> list[Rerun]:
    """The stopped trials to train again: the best start, the worst, and others spread between them.

    A random sample would often have no slow starter. What was audited since the search's end stays in it.
    """
    if config.audit is None or state.best is None or not (stopped := _stopped(state)):
        return []
    # The better starts of `auto` are mostly near copies of the winner, so its steps are finer at the bottom.
    power, steps = 2 if config.sampler.type == "auto" else 1, 2 ** (len(stopped).bit_length() + 1)
    # Steps 0, 4, 2, 6, 1, ... of 8, so that a larger sample contains a smaller one.
    order = sorted(range(steps), key=lambda step: f"{step:032b}"[::-1])
    spread = [stopped[-1 - len(stopped) * step**power // steps**power] for step in order]
    over = max(attempt.began for trial in state.trials for attempt in trial.attempts)
    done = [one.trial for one, run in ended.items() if one.origin == "audit" and run.attempts[0].began > over]
    sample = [*dict.fromkeys([*done, stopped[0], *spread])][: config.audit.trials]
    return [Rerun("audit", number, config.seed) for number in sample]


def audit(config: SweepConfig, state: SweepState, ended: Mapping[Rerun, TrialState]) -> Audit | None:
    """The audit's result, or None until all its reruns have ended."""
    wanted = wanted_for_audit(config, state, ended)
    if not wanted or any(rerun not in ended for rerun in wanted):
        return None
    # An earlier audit's runs count too.
    pairs = [(state.trials[rerun.trial], run) for rerun, run in ended.items() if rerun.origin == "audit"]
    pairs.sort(key=lambda pair: (False, pair[1].rank_key()) if pair[1].can_win else (True, ()))
    front = points_of(state.front).values()
    missed = [
        (trial, run)
        for trial, run in pairs
        if run.can_win and not any(run.point == point or beats(point, run.rank_key()[0]) for point in front)
    ]
    whole = [run for _, run in pairs] + state.finished
    curves = [_costs_so_far(run) for run in whole if run.status == "completed"]
    stopped, audited = _stopped(state), {trial.number for trial, _ in pairs}
    places = [place for place, number in enumerate(stopped, 1) if number in audited]
    if len(curves) < _FEWEST_CURVES:
        return Audit(pairs, missed, len(curves), {}, None, places, len(stopped))
    agreement, safe = {}, []
    for epoch in range(1, config.epochs):
        # A trial that is complete by then would agree with itself.
        longer = [curve for curve in curves if epoch < next(reversed(curve))]
        if len(longer) >= _FEWEST_CURVES and all(epoch in curve for curve in longer):
            early = [curve[epoch] for curve in longer]
            final = [next(reversed(curve.values())) for curve in longer]
            agreement[epoch] = _spearman(early, final)
            # The trial that ends best must be able to pass a rung at this epoch.
            ahead = sum(cost < early[final.index(min(final))] for cost in early)
            passes = ahead < len(longer) / (config.asha.factor if config.asha else 1)
            if agreement[epoch] >= _PREDICTIVE and (passes or not missed):
                safe.append(epoch)
    present = config.asha.grace if config.asha else 1
    # A trial that was missed shows that its rung came too early, whatever the other curves say.
    earliest = max([present, *(len(trial.epochs) + 1 for trial, _ in missed[:1])])
    grace = next((epoch for epoch in safe if epoch >= earliest), config.epochs)
    if not missed and grace == min((epoch for epoch in agreement if epoch >= present), default=None):
        grace = present  # a loop that validates rarely is judged later than its rung anyway
    return Audit(pairs, missed, len(curves), agreement, grace, places, len(stopped))


def _costs_so_far(run: TrialState) -> dict[int, float]:
    """From the first epoch with a score to the trial's last, also for a loop that ended itself sooner."""
    objective = run.objective
    running_score, costs = RunningScore(objective), {}
    values = {done.epoch: done.values for done in run.epochs}
    for epoch in range(1, objective.epochs + 1):
        running_score.add(epoch, values.get(epoch, {}))
        if running_score.score is not None:
            costs[epoch] = objective.cost(running_score.score)
    return costs


def _spearman(early: list[float], final: list[float]) -> float:
    try:
        return correlation(_ranks(early), _ranks(final))
    except StatisticsError:
        # Equal final scores cannot be ranked wrongly. Equal early scores predict nothing.
        return float(len(set(final)) == 1)


def _ranks(values: list[float]) -> list[float]:
    ordered = sorted(values)
    return [bisect_left(ordered, value) + bisect_right(ordered, value) for value in values]
