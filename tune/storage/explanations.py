"""Why a trial was stopped or is infeasible, in the words that its log, MLflow and the report share."""

import re

from tune.scoring.objective import Constraint
from tune.storage.events import Decided
from tune.storage.trials import TrialState

BY_REQUEST = "tune.steer asked for it"
# In format 2, the built-in schedulers began a reason with the score, which the sentence has already.
_STORED_SCORE = re.compile(r"^\S+ at (rung|epoch) \d+, (?=cut-off |median |(paused )?by )")


def why_stopped(trial: TrialState) -> str | None:
    """One sentence: when the trial was stopped, with what result, and its scheduler's reason."""
    if not trial.was_stopped:
        return None
    decided = None if trial.stop_requested else trial.decisions[-1]
    reason = BY_REQUEST if decided is None else _reason(decided)
    result = _result(trial, decided.cutoff if decided else None)
    return f"Stopped {_when(trial)}{result}: {reason}."


def why(trial: TrialState) -> str:
    """Why it was stopped, is infeasible, or has no score. Empty for any other trial."""
    infeasible = trial.status == "infeasible" and why_infeasible(trial)
    return why_stopped(trial) or infeasible or (trial.error or "").partition("\n")[0]


def why_infeasible(trial: TrialState) -> str | None:
    """The constraints that a trial breaks in the epoch in which it comes nearest to them."""
    for training in trial.trainings:
        if (point := training.running_score.point) and point.infeasible:
            values, repeat = training.scored_values, f" in repeat {training.repeat}" * bool(training.repeat)
            broken = (limit for limit in trial.objective.constraints if limit.violation(values[limit.name]))
            return ", ".join(_missed(limit, values[limit.name]) for limit in broken) + repeat
    return None


def told_apart(value: float, other: float | None) -> str:
    """A value in four digits, or in as many as it takes to differ from the other."""
    differing = (n for n in range(4, 18) if other is None or f"{value:.{n}g}" != f"{other:.{n}g}")
    return f"{value:.{next(differing, 4)}g}"


def _missed(limit: Constraint, value: float) -> str:
    shown = next((text for n in range(4, 17) if limit.violation(float(text := f"{value:.{n}g}"))), value)
    return f"{limit.name} {shown} (must be {limit})"


def _when(trial: TrialState) -> str:
    if trial.repeats_done and trial.objective.repeats > 1:
        return f"after {trial.repeats_done} of {trial.objective.repeats} repeats"
    return f"after epoch {trial.epoch}" if trial.epoch else "before the end of its first epoch"


def _result(trial: TrialState, cutoff: float | None) -> str:
    """The result that the trial was judged by, and where on its curve that lies."""
    objective, first = trial.objective, trial.trainings[0].running_score
    if not (scores := trial.scores):
        return ""
    broken = why_infeasible(trial)
    values = [
        f"{name} {told_apart(score, cutoff if name == objective.metric else None)}"
        for name, score in scores.items()
        if f", {name} " not in f", {broken}"
    ]
    if not values:
        return f", with {broken}"
    if trial.repeats_done > 1:
        where = " on average"
    elif len(first.recent) > 1:
        where = f" as the mean of its last {len(first.recent)} values"
    elif first.best_epoch == trial.epoch:
        where = ""
    else:
        where = f" at {'epoch' if objective.window else 'its best epoch,'} {first.best_epoch}"
    return f", with {' and '.join(values)}{where}" + f", but {broken}" * bool(broken)


def _reason(decided: Decided) -> str:
    if reason := " ".join((decided.reason or "").split()).rstrip("."):
        return _STORED_SCORE.sub("", reason)
    if decided.cutoff is None:
        return "the scheduler gave no reason"
    return f"it needed {told_apart(decided.cutoff, decided.score)} to go on"
