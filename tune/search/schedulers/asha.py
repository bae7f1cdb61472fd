"""Asynchronous successive halving: a trial goes on while it is among the best that reached its rung.

With promotion, one that is not among them yet gives up its slot and waits, as in Li et al. (2020).
"""

import math
from itertools import groupby

from tune.config.settings import Asha
from tune.storage.events import Decided
from tune.storage.state import SweepState, TrialState


def judge(state: SweepState, trial: TrialState, asha: Asha) -> Decided:
    """For a trial that cannot wait. It passes a rung that has seen too few trials, if it is their best."""
    return _verdict(state, trial, places=max(1, len(_rivals(state, trial)) // asha.factor))


def judge_patiently(state: SweepState, trial: TrialState, asha: Asha, no_more_trials: bool) -> Decided:
    """Once no new trial can come, the places are rounded up, which takes the best to the last epoch."""
    share = len(_rivals(state, trial)) / asha.factor
    return _verdict(state, trial, places=math.ceil(share) if no_more_trials else math.floor(share))


def review(state: SweepState, asha: Asha, no_more_trials: bool) -> list[Decided]:
    """The present verdict on each waiting trial: from the highest rung down, and the best first."""
    waiting = [trial for trial in state.unfinished.values() if trial.paused]
    decisions = [judge_patiently(state, trial, asha, no_more_trials) for trial in waiting]
    return sorted(decisions, key=lambda decision: (-decision.rung, state.objective.cost(decision.score)))


def beyond_the_pool(reviewed: list[Decided], pool: int) -> list[Decided]:
    """The verdicts that become final, because `pool` better trials are waiting at the same rung."""
    rungs = groupby(
        (decision for decision in reviewed if not decision.continues), key=lambda decision: decision.rung
    )
    return [decision for _, decisions in rungs for decision in [*decisions][pool:]]


def is_judged(trial: TrialState) -> bool:
    """The defaults are the baseline, so they run to the last epoch."""
    return trial.origin != "defaults"


def why_stopped(trial: TrialState) -> str | None:
    if trial.status != "stopped":
        return None
    decision = trial.decisions[-1]
    # With the digits that it takes to tell the two apart.
    digits = next((n for n in range(4, 17) if f"{decision.score:.{n}g}" != f"{decision.cutoff:.{n}g}"), 17)
    return f"{decision.score:.{digits}g} at rung {decision.rung}, cut-off {decision.cutoff:.{digits}g}"


def _rivals(state: SweepState, trial: TrialState) -> list[float]:
    assert trial.pending_rung is not None
    return state.rung_costs[trial.pending_rung]


def _verdict(state: SweepState, trial: TrialState, places: int) -> Decided:
    assert trial.pending_rung is not None
    cost, score = state.objective.cost, trial.running_score.rung_scores[trial.pending_rung]
    cutoff = _rivals(state, trial)[max(1, places) - 1]
    # A tie goes on: many metrics are flat at first, and say nothing yet.
    continues = places > 0 and cost(score) <= cutoff
    return Decided(trial.number, trial.pending_rung, continues, score, cutoff=cost(cutoff))
