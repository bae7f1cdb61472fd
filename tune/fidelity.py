"""Decides whether an epoch that was trained again is the epoch that was trained first. Pure arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from tune.protocol import Observed

# Differences are measured as a share of the epoch's own change to the weights, or of the reported value.
_ROUNDING = 1e-5
# Where repeats differ among themselves, a difference must be this large, and this many times theirs.
_SMALLEST_AMID_NOISE, _TIMES_THE_NOISE = 0.01, 5
# The distances between a few numbers vary far more by chance than those between many.
_MOST_REPEATS, _MOST_REPEATS_OF_FEW, _FEW = 4, 6, 8
_MOST_NAMED = 4
_FALLBACKS = {
    "resume": "A resume is not faithful: {}. So promoted and interrupted trials train again from the start. "
    "To save that time, put all that changes in training in trial.keep or trial.state.",
    "warm": "Workers cannot be reused: {}. So each trial gets a fresh worker, which takes some seconds. "
    "To save them, make or copy inside train() whatever a trial changes.",
}


@dataclass(frozen=True)
class Comparison:
    """The result of comparing an epoch with its repeats."""

    same: bool
    # Why not, as a clause.
    reason: str | None = None
    # Variables that a resume does not bring back, but that each epoch sets anew.
    harmless: tuple[str, ...] = ()


def compare(first: Observed, repeats: Sequence[Observed]) -> Comparison | None:
    """None if it takes one more repeat to tell a difference from the noise of training."""
    again = repeats[0]
    lasting = {v.path for v in again.lost if again.variables.get(v.path) != first.variables.get(v.path)}
    if suspects := [v.path for v in again.lost if v.decides or (v.path in lasting and v.surely_state)]:
        return Comparison(False, lacks(suspects))
    samples = [one.weights for one in repeats]
    weights = _differs(first.weights, samples, first.update, exact_after=2)
    # A metric such as accuracy can agree by chance, also where the weights do not.
    exact_after = 3 if all(sample == first.weights for sample in samples) else None
    values = {
        name: _differs(
            [value], [[one.values.get(name, math.nan)] for one in repeats], abs(value), exact_after
        )
        for name, value in first.values.items()
    }
    if weights or any(values.values()):
        what = "gave other weights" if weights else f"gave another {next(n for n in values if values[n])}"
        hint = f", perhaps since {lacks(sorted(lasting))}" if lasting else ""
        return Comparison(False, f"epoch {first.epoch} {what}{hint}")
    if weights is None or None in values.values():
        return None
    return Comparison(True, harmless=tuple(variable.path for variable in again.lost))


def fallback_warning(shortcut: str, reason: str) -> str:
    return _FALLBACKS[shortcut].format(reason.splitlines()[0].rstrip("."))


def left_changed(names: Sequence[str]) -> str:
    return f"a trial changed {', '.join(names[:_MOST_NAMED])}, which the next one would see"


def lacks(paths: Sequence[str]) -> str:
    names = [*dict.fromkeys(map(variable_in, paths))]
    return f"the checkpoint lacks {', '.join(names[:_MOST_NAMED])}" + (
        " and more" * (len(names) > _MOST_NAMED)
    )


def variable_in(path: str) -> str:
    """A path up to its first index or remark."""
    return path.partition("[")[0].partition(" ")[0]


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
