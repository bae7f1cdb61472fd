"""What a trial's record says: whether it has ended, why, and its results in other forms."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tune.errors import did_you_mean
from tune.protocol import Decision
from tune.storage.events import Decided, Ended
from tune.storage.state import TrialState


def settled(trial: TrialState) -> Ended | None:
    """The end that a trial's epochs and decisions have already decided, if they have."""
    if not trial.epochs:
        return None
    latest, objective = trial.epochs[-1], trial.running_score.objective
    if cause := objective.divergence(latest.values, latest.weights_finite):
        return Ended(trial.number, "diverged", f"{cause} in epoch {latest.epoch}")
    if trial.decisions and not trial.decisions[-1].continues:
        return Ended(trial.number, "stopped")
    return Ended(trial.number, "completed") if latest.last or latest.epoch >= objective.epochs else None


def as_event(trial: TrialState, decision: Decision) -> Decided:
    rung, score = trial.at_rung
    reason = None if decision.reason is None else str(decision.reason)
    cutoff = None if decision.cutoff is None else float(decision.cutoff)
    return Decided(trial.number, rung, decision.action == "continue", score, cutoff, reason)


def why_stopped(trial: TrialState) -> str | None:
    if trial.status != "stopped":
        return None
    decided = trial.decisions[-1]
    if decided.reason or decided.cutoff is None:
        return decided.reason or f"{decided.score:.4g} at epoch {trial.epoch}"
    return below_cutoff(decided.score, decided.rung, decided.cutoff)


def below_cutoff(score: float, rung: int, cutoff: float) -> str:
    # With the digits that it takes to tell the two apart.
    digits = next((n for n in range(4, 17) if f"{score:.{n}g}" != f"{cutoff:.{n}g}"), 17)
    return f"{score:.{digits}g} at rung {rung}, cut-off {cutoff:.{digits}g}"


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


def missing_metric(trial: TrialState) -> str:
    metric = trial.running_score.objective.metric
    names = list(dict.fromkeys(name for done in trial.epochs for name in done.values))
    reported = ", ".join(names) or "nothing"
    return f"metric is {metric}, but the loop reported {reported}.{did_you_mean(metric, names)}"


def cause_of(error: str) -> str:
    """An error without the figures that differ from trial to trial."""
    return re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?(e[+-]?\d+)?", "N", error.partition("\n")[0])


def by_cause(trials: Iterable[TrialState]) -> list[tuple[TrialState, int]]:
    """For each cause of an error, commonest first: the first trial with it, and how many had it."""
    with_errors = [(cause_of(trial.error), trial) for trial in trials if trial.error]
    first = dict(reversed(with_errors))
    return [
        (first[cause], count) for cause, count in Counter(cause for cause, _ in with_errors).most_common()
    ]
