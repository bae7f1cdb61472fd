"""What a trial's record says: whether it has ended, why, and its results in other forms."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tune.errors import did_you_mean
from tune.protocol.messages import Decision
from tune.storage.events import Decided, Ended
from tune.storage.trials import TrialState


def settled(trial: TrialState) -> Ended | None:
    """The end of a trial's latest training that its epochs and decisions have decided, if they have."""
    training = trial.training
    if cause := training.divergence:
        repeat = f" of repeat {training.repeat}" * (trial.objective.repeats > 1)
        return Ended(trial.number, "diverged", f"{cause} in epoch {len(training.epochs)}{repeat}")
    if trial.decisions and not trial.decisions[-1].continues:
        return Ended(trial.number, "stopped")
    if trial.between_repeats or not training.epochs or trial.objective.ends_by_exit:
        return None
    is_over = training.epochs[-1].last or len(training.epochs) >= trial.max_epochs
    return Ended(trial.number, "completed") if is_over else None


def on_leaving(trial: TrialState) -> Ended | None:
    """As `settled`, for a trial that has no slot. That also ends one which is to stop or stands at a rung."""
    ended = settled(trial)
    if ended is None and trial.stop_requested:
        return Ended(trial.number, "stopped")
    return ended or (Ended(trial.number, "waiting") if trial.undecided else None)


def as_event(trial: TrialState, decision: Decision) -> Decided:
    rung, point = trial.at_rung
    reason = None if decision.reason is None else str(decision.reason)
    cutoff = None if decision.cutoff is None else float(decision.cutoff)
    score = trial.objective.cost(point.costs[0])
    return Decided(
        trial.number, rung, decision.action == "continue", score, cutoff, reason, decision.is_check
    )


def behind_on_constraints(trial: TrialState) -> str:
    """Why a trial is held back that is further from the constraints than its rivals."""
    if lacking := unreported(trial):
        return f"it had reported no {' or '.join(lacking)} yet"
    return "other trials did better on the constraints"


def tune_result(trial: TrialState, epoch: int | None = None) -> dict[str, Any]:
    """An epoch, by default the last, as Ray Tune's classes expect a result."""
    epochs = trial.epochs[:epoch]
    return epochs[-1].values | {
        "training_iteration": len(epochs),
        "time_this_iter_s": epochs[-1].seconds,
        "time_total_s": sum(done.seconds for done in epochs),
        "config": trial.params,
        "done": False,
    }


def unreported(trial: TrialState) -> list[str]:
    """The objectives and constraints that the scored epoch of its latest training lacks."""
    return [name for name in trial.objective.names if name not in trial.training.scored_values]


def missing_metric(trial: TrialState) -> str:
    metric = trial.objective.metric
    names = list(dict.fromkeys(name for done in trial.training.epochs for name in done.values))
    reported = ", ".join(names) or "nothing"
    if metric not in names:
        return f"metric is {metric}, but the loop reported {reported}.{did_you_mean(metric, names)}"
    lacking = unreported(trial)[0]
    key = "objectives" if lacking in trial.objective.modes else "constraints"
    if lacking in names:
        return f"{key} names {lacking}, but the scored epoch did not report it. {report_with(metric)}"
    hint = did_you_mean(lacking, names) or f" {report_with(metric)}"
    return f"{key} names {lacking}, but the loop reported {reported}.{hint}"


def report_with(metric: str) -> str:
    return f"Report it in each epoch that reports {metric}, or once by itself before the loop."


def cause_of(error: str) -> str:
    """An error without the figures that differ from trial to trial."""
    return re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?(e[+-]?\d+)?", "N", error.partition("\n")[0])


def by_cause(trials: Iterable[TrialState]) -> list[tuple[TrialState, int]]:
    """For each cause of an error, commonest first: the first trial with it, and how many had it."""
    with_errors = [(cause_of(trial.error), trial) for trial in trials if trial.error]
    first = dict(reversed(with_errors))
    counts = Counter(cause for cause, _ in with_errors)
    return [(first[cause], count) for cause, count in counts.most_common()]
