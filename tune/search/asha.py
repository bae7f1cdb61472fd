"""Asynchronous successive halving: a trial goes on while it is among the best that reached its rung.

With promotion, one that is not among them yet gives up its slot and waits, as in Li et al. (2020).
"""

import math
from itertools import groupby

from tune.record.events import Judged
from tune.record.state import SweepState, TrialState
from tune.space.settings import Asha


def judge(state: SweepState, trial: TrialState, asha: Asha) -> Judged:
    """For a trial that cannot wait. It passes a rung that has seen too few trials, if it is their best."""
    return _verdict(state, trial, places=max(1, len(_rivals(state, trial)) // asha.factor))


def judge_patiently(state: SweepState, trial: TrialState, asha: Asha, last_call: bool) -> Judged:
    """Once no new trial can come, the places are rounded up, which takes the best to the last epoch."""
    share = len(_rivals(state, trial)) / asha.factor
    return _verdict(state, trial, places=math.ceil(share) if last_call else math.floor(share))


def review(state: SweepState, asha: Asha, last_call: bool) -> list[Judged]:
    """The present verdict on each waiting trial: from the highest rung down, and the best first."""
    waiting = [trial for trial in state.unfinished.values() if trial.parked]
    verdicts = [judge_patiently(state, trial, asha, last_call) for trial in waiting]
    return sorted(verdicts, key=lambda verdict: (-verdict.rung, state.rules.cost(verdict.score)))


def beyond_the_pool(reviewed: list[Judged], pool: int) -> list[Judged]:
    """The verdicts that become final, because `pool` better trials are waiting at the same rung."""
    rungs = groupby((verdict for verdict in reviewed if not verdict.go_on), key=lambda verdict: verdict.rung)
    return [verdict for _, verdicts in rungs for verdict in [*verdicts][pool:]]


def is_judged(trial: TrialState) -> bool:
    """The defaults are the baseline, so they run to the last epoch."""
    return trial.origin != "defaults"


def why_stopped(trial: TrialState) -> str | None:
    if trial.status != "stopped":
        return None
    verdict = trial.verdicts[-1]
    # With the digits that it takes to tell the two apart.
    digits = next((n for n in range(4, 17) if f"{verdict.score:.{n}g}" != f"{verdict.cutoff:.{n}g}"), 17)
    return f"{verdict.score:.{digits}g} at rung {verdict.rung}, cut-off {verdict.cutoff:.{digits}g}"


def _rivals(state: SweepState, trial: TrialState) -> list[float]:
    assert trial.waiting_at is not None
    return state.rung_costs[trial.waiting_at]


def _verdict(state: SweepState, trial: TrialState, places: int) -> Judged:
    assert trial.waiting_at is not None
    cost, score = state.rules.cost, trial.standing.rung_scores[trial.waiting_at]
    cutoff = _rivals(state, trial)[max(1, places) - 1]
    # A tie goes on: many metrics are flat at first, and say nothing yet.
    go_on = places > 0 and cost(score) <= cutoff
    return Judged(trial.number, trial.waiting_at, go_on, score, cutoff=cost(cutoff))
