"""Asynchronous successive halving: a trial goes on while it is among the best that reached its rung."""

from tune.record.events import Judged
from tune.record.state import SweepState, TrialState


def judge(state: SweepState, trial: TrialState, rung: int, factor: float) -> Judged:
    # A trial that went on to diverge or fail cannot win, so it must not keep others out.
    scores = [
        peer.standing.rung_scores[rung]
        for peer in state.trials
        if rung in peer.standing.rung_scores and peer.score is not None
    ]
    cost, score = state.rules.cost, trial.standing.rung_scores[rung]
    cutoff = sorted(scores, key=cost)[max(1, int(len(scores) / factor)) - 1]
    # A tie goes on: many metrics are flat at first, and say nothing yet.
    return Judged(trial.number, rung, go_on=cost(score) <= cost(cutoff), score=score, cutoff=cutoff)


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
