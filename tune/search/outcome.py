"""How a trial ends, going by its record."""

import re
from collections import Counter
from collections.abc import Iterable

from tune.errors import did_you_mean
from tune.storage.events import Ended
from tune.storage.state import TrialState


def settled(trial: TrialState) -> Ended | None:
    """The end that a trial's epochs and verdicts have already decided, if they have."""
    if not trial.epochs:
        return None
    latest, objective = trial.epochs[-1], trial.running_score.objective
    if cause := objective.divergence(latest.values, latest.weights_finite):
        return Ended(trial.number, "diverged", f"{cause} in epoch {latest.epoch}")
    if trial.decisions and not trial.decisions[-1].continues:
        return Ended(trial.number, "stopped")
    return Ended(trial.number, "completed") if latest.last or latest.epoch >= objective.epochs else None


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
