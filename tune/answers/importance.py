"""How much of the trials' ranking each parameter explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tune.answers.dimensions import Dimension

_FEWEST_TRIALS = 12
_TRIALS_FOR_EACH_PARAMETER = 4


@dataclass(frozen=True)
class Importance:
    # The variance of the ranking that each parameter explains, the largest first. The sum is at most 1.
    shares: dict[Dimension, float]
    # The variance that the model explains in trials that it has not seen.
    fit: float
    # For each range, where its curve is best: from 0 at the low bound to 1 at the high one.
    peaks: dict[Dimension, float]


def trials_needed(dimensions: Sequence[Dimension], merits: Mapping[int, float]) -> int:
    present = sum(number in dimension.values for dimension in dimensions for number in merits)
    return max(_FEWEST_TRIALS, round(_TRIALS_FOR_EACH_PARAMETER * present / max(1, len(merits))))


def importance(dimensions: Sequence[Dimension], merits: Mapping[int, float]) -> Importance | None:
    """None with too few trials to tell."""
    if not dimensions or len(merits) < trials_needed(dimensions, merits):
        return None
    from tune.answers.regression import regress  # here, so that no command waits for NumPy at its start

    return Importance(*regress(dimensions, merits))
