"""Decides whether an epoch that was trained again is the epoch that was trained first. Pure arithmetic."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from tune.protocol.messages import Observed

# Differences are measured as a share of the epoch's own change to the weights, or of the reported value.
_ROUNDING = 1e-5
# Where repeats differ among themselves, a difference must be this large, and this many times theirs.
_SMALLEST_AMID_NOISE, _TIMES_THE_NOISE = 0.01, 5
# The distances between a few numbers vary far more by chance than those between many.
_MOST_REPEATS, _MOST_REPEATS_OF_FEW, _FEW = 4, 6, 8
_MOST_NAMED = 4
_ADVICE = (
    "To save that time, put all that changes in training in trial.keep or trial.state. "
    "If what is lost does not matter, write checkpoints.trust=true."
)


@dataclass(frozen=True)
class Comparison:
    """The result of comparing an epoch with its repeats."""

    same: bool
    # Why not, as a clause.
    reason: str | None = None


def compare(first: Observed, repeats: Sequence[Observed]) -> Comparison | None:
    """None if it takes one more repeat to tell a difference from the noise of training."""
    samples = [one.weights for one in repeats]
    weights = _differs(first.weights, samples, first.update, exact_after=None if first.autotuned else 2)
    # A metric such as accuracy can agree by chance, also where the weights do not.
    exact_after = 3 if not first.autotuned and all(sample == first.weights for sample in samples) else None
    values = {}
    for name, value in first.values.items():
        again = [[one.values.get(name, math.nan)] for one in repeats]
        values[name] = _differs([value], again, abs(value), exact_after)
    if weights or any(values.values()):
        what = "gave other weights" if weights else f"gave another {next(n for n in values if values[n])}"
        return Comparison(False, f"epoch {first.epoch} {what}")
    if weights is None or None in values.values():
        return None
    return Comparison(True)


def resume_warning(reason: str, subject: str = "promoted and interrupted trials train") -> str:
    cause = reason.splitlines()[0].rstrip(".")
    return f"A resume would not be exact: {cause}. So {subject} again from the start. {_ADVICE}"


def lacks(names: Sequence[str]) -> str:
    return f"the checkpoint lacks {', '.join(names[:_MOST_NAMED])}" + " and more" * (len(names) > _MOST_NAMED)


def names_in(paths: Sequence[str]) -> list[str]:
    """What the user calls these values: each path up to an index or a remark. Many in one variable are it."""
    by_variable: dict[str, dict[str, None]] = {}
    for name in filter(None, (re.split(r"[\[ ]", path)[0].lstrip(".") for path in paths)):
        by_variable.setdefault(name.partition(".")[0], {})[name] = None
    found = []
    for variable, names in by_variable.items():
        outer = [name for name in names if not any(name.startswith(f"{other}.") for other in names)]
        found += [variable] if len(outer) > 2 and variable != "self" else outer
    return found


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Infinite if the two cannot be compared. Elements that are equally not finite count as equal."""
    if len(first) != len(second):
        return math.inf
    gaps = [a - b for a, b in zip(first, second, strict=True) if a != b and (a == a or b == b)]
    return math.hypot(*gaps) if all(map(math.isfinite, gaps)) else math.inf


def _differs(
    first: Sequence[float], repeats: Sequence[Sequence[float]], scale: float, exact_after: int | None
) -> bool | None:
    """`exact_after` repeats that agree exactly show that there is no noise."""
    scale = scale if math.isfinite(scale) else 0.0
    gap = min(distance(first, repeat) for repeat in repeats)
    noise = max((distance(*pair) for pair in combinations(repeats, 2)), default=0.0)
    if gap <= _ROUNDING * scale:
        return False
    if not noise and exact_after:
        return True if len(repeats) >= exact_after else None
    if gap <= max(_TIMES_THE_NOISE * noise, _SMALLEST_AMID_NOISE * scale):
        return False
    return True if len(repeats) >= (_MOST_REPEATS if len(first) > _FEW else _MOST_REPEATS_OF_FEW) else None
