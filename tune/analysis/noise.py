"""Finds out whether the curves are so noisy that a trial's best epoch is luck."""

from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from tune.storage.state import SweepState

_FEWEST_VALUES, _LEADERS = 6, 3
# The noise that counts, as a share of what training has gained.
_NOISY = 0.08
# Gives the standard deviation of independent noise, from the median size of its second differences.
_TO_DEVIATION = 1 / (0.6745 * 6**0.5)


@dataclass(frozen=True)
class Luck:
    """The winner's score is a spike of its curve."""

    # The standard deviation from one epoch to the next, and the mean of the values around the best.
    noise: float
    around: float
    # How many values a steadier score would take the mean of.
    window: int


def luck(state: SweepState) -> Luck | None:
    objective, best = state.objective, state.best
    if best is None or best.score is None or objective.window or objective.repeats > 1:
        return None
    curve = best.curve()
    if len(curve) < _FEWEST_VALUES:
        return None
    curves = [[*trial.curve().values()] for trial in state.leaders(_LEADERS)]
    # Without the first third, whose bend is learning and not noise.
    bends = [abs(bend) for values in curves for bend in np.diff(values[len(values) // 3 :], 2).tolist()]
    noise = median(bends) * _TO_DEVIATION
    start = median(next(iter(trial.curve().values())) for trial in state.trials if trial.point)
    nearest = sorted(curve, key=lambda epoch: abs(epoch - (best.best_epoch or 0)))[1:3]
    around = fmean(curve[epoch] for epoch in nearest)
    if noise > _NOISY * abs(best.score - start) and abs(best.score - around) > noise:
        return Luck(noise, around, max(3, len(curve) // 5))
    return None
