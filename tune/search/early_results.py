"""How far this sweep's early results can be trusted, by what its trials have shown so far.

A *check* is a trial that ASHA would have held back, and trains on all the same. Until checks have finished,
the sweep goes by how much its trials still improve, beside how much they differ. `docs/speed.md` has the
measurements behind the constants.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median
from typing import Literal

from tune.scoring.objective import Point
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

# The share of the epochs for checks: at least, at most before any has finished, and at most.
_LEAST, _MOST_AT_FIRST, _MOST = 0.04, 0.5, 0.9
# Where trials differ by so many times what they gain between the first two rungs, that share is halved.
_HALF_AT = 1.5
# In checks: what the first guess counts for, and one that was given up.
_WEIGHT_OF_GUESS, _WEIGHT_OF_GIVEN_UP = 2, 0.3
_FEWEST_TRIALS, _FEWEST_CHECKS, _LATEST = 4, 2, 60
_MISLED, _STEADY = 0.25, 0.85


@dataclass(frozen=True)
class EarlyResults:
    """What the checks have found."""

    # The share of the epochs that checks should get. 0 until there is anything to go by.
    share: float = 0.0
    # The checks that have ended, and how many of them beat at least half of those that had been ahead.
    checked: int = 0
    ahead: int = 0
    # For each finished trial, its results at the first rung and at the end.
    ends: Sequence[tuple[Point, Point]] = ()

    @property
    def verdict(self) -> Literal["predicted", "misled", "unknown"]:
        if self.ahead >= max(1, _MISLED * self.checked) and self.checked >= _FEWEST_CHECKS:
            return "misled"
        # One check is enough where even the promoted trials, which were nearly level, have kept their order.
        kept = [one[1] <= other[1] for one, other in combinations(sorted(self.ends), 2)]
        is_steady = len(self.ends) > _FEWEST_TRIALS and fmean(kept) >= _STEADY
        is_enough = self.checked >= (1 if is_steady else _FEWEST_CHECKS)
        return "predicted" if is_enough and self.ahead < _MISLED * self.checked else "unknown"


def final_point(trial: TrialState) -> Point | None:
    """The result of its first training, once that is complete."""
    return trial.trainings[0].running_score.point if trial.trainings[0].complete and trial.point else None


def early_results(state: SweepState) -> EarlyResults:
    options = {trial.option for trial in state.trials} if state.option_of else {None}
    guesses = [_guess(state, option) for option in options if state.objective.rungs]
    if (guess := max((one for one in guesses if one is not None), default=None)) is None:
        return EarlyResults()
    first = state.objective.rungs[0]
    whole = [(trial, point) for trial in state.trained_out[-2 * _LATEST :] if (point := final_point(trial))]
    wins, given_up = [], 0
    for trial in state.checks[-_LATEST:]:
        rung, point = trial.checked_at or first, final_point(trial)
        given_up += trial.was_stopped and point is None and not trial.stop_requested
        if point is None or (then := trial.rung_points.get(rung)) is None:
            continue
        rivals = state.rivals(trial, rung)
        if trial.is_unjudged and then <= rivals[len(rivals) // 3][0]:
            continue  # it would have gone on anyway
        ends = [
            end
            for other, end in whole
            if other.option == trial.option and other.rung_points.get(rung, then) < then
        ]
        if ends:
            wins.append(sum((point < end) + (point == end) / 2 for end in ends) / len(ends))
    # Where early results say nothing, a check beats half of the others, and checks should get nearly all.
    weight = _WEIGHT_OF_GUESS + len(wins) + _WEIGHT_OF_GIVEN_UP * given_up
    share = (_WEIGHT_OF_GUESS * guess + 2 * sum(wins)) / weight
    leading = state.ranked[0].option if state.ranked else None
    pairs = [
        (t.rung_points[first], end) for t, end in whole if first in t.rung_points and t.option == leading
    ]
    ahead = sum(win >= 0.5 for win in wins)
    return EarlyResults(min(max(share, _LEAST), _MOST), len(wins) + given_up, ahead, pairs)


def _guess(state: SweepState, option: int | None) -> float | None:
    """If trials gain more from further training than they differ, their order is likely to change."""
    first, *later = state.objective.rungs
    starts = state.of_option(option, first)
    if len(starts) < _FEWEST_TRIALS:
        return None
    went_on = (
        [state.trials[number] for _, number in state.rung_points[later[0]]] if later else state.trained_out
    )
    middle, gains = cost_at(starts, 0.5), []
    for trial in went_on[:: len(went_on) // _LATEST + 1]:
        start, after = (
            trial.rung_points.get(first),
            trial.rung_points[later[0]] if later else final_point(trial),
        )
        if trial.option == option and start and after and start.costs[0] <= middle:
            gains.append(start.costs[0] - after.costs[0])
    if not gains:
        return None
    spread, gain = abs(middle - cost_at(starts, 0.1)), median(gains)
    if not spread or gain <= 0:
        return 0.0 if spread else _MOST_AT_FIRST
    return _MOST_AT_FIRST / (1 + min(spread / gain / _HALF_AT, 1e6) ** 3)


def cost_at(points: list[tuple[Point, int]], quantile: float) -> float:
    """Of a rung's results, from 0 for the best to 1 for the worst."""
    place, between = divmod(quantile * (len(points) - 1), 1)
    low, high = (points[min(int(place) + step, len(points) - 1)][0].costs[0] for step in (0, 1))
    return low + between * (high - low)
