"""The defaults as a prior: first trials are drawn around them, for as long as the results bear them out."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from tune.config import SweepConfig
from tune.space import MISSING, Axis
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

# As a share of each range, and as the chance that a choice is made anew.
_SPREAD = 0.15
_ONE_IN_WITHOUT_RESULTS = 3


def draw_from_prior(config: SweepConfig, state: SweepState, number: int) -> Iterator[dict[str, Any]]:
    """Draws without end, or none when trial `number` should be drawn from the whole space."""
    baseline = state.baseline
    # A front is wider than the surroundings of any one guess.
    if baseline is None or state.objective.others or not _is_trusted(state, baseline, number):
        return
    # A parameter with no default stands in the middle of its range, which is nobody's guess.
    guessed = {node.axis for node in config.params.distributions if node.default is not MISSING}
    centre, rng = config.params.locate(baseline.params) or {}, random.Random(f"prior/{config.seed}/{number}")

    def pick(axis: Axis) -> float:
        if axis not in guessed or axis not in centre:
            return axis.at(rng.random())
        if axis.kind == "choice":
            return axis.at(rng.random()) if rng.random() < _SPREAD else centre[axis]
        return axis.around(centre[axis], _SPREAD, rng)

    while True:
        yield config.params.draw(pick)


def _is_trusted(state: SweepState, baseline: TrialState, number: int) -> bool:
    """While it is in the better half, at the first rung or, with no rungs, at the end."""
    if baseline.finished and baseline.score is None:
        return False
    if rungs := baseline.objective.rungs:
        rung = rungs[0]
        own, points = baseline.rung_points.get(rung), [point for point, _ in state.rung_points[rung]]
    else:
        own, points = baseline.point if baseline.finished else None, [t.rank_key()[0] for t in state.ranked]
    if own is None or len(points) < 2:
        return number % _ONE_IN_WITHOUT_RESULTS == 0
    return bisect_left(points, own) + 0.5 < len(points) / 2
