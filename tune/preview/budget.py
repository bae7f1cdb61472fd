"""How much training a sweep is likely to take."""

import math
import random
from bisect import bisect_left, insort
from heapq import heappop, heappush
from itertools import pairwise
from statistics import fmean

from tune.space import Space

_SIMULATED_TRIALS = 10_000


def expected_epochs(space: Space, trials: int) -> float:
    """Simulates sweeps whose trials come in no order of merit, and keep their rank from rung to rung.

    A formula in 1/factor falls short by up to a third: while a rung has seen few trials, more pass it.
    """
    rng, simulated = random.Random(0), min(trials, _SIMULATED_TRIALS)
    sweeps = [_simulate(space, simulated, rng) for _ in range(_SIMULATED_TRIALS // simulated)]
    return fmean(sweeps) * trials / simulated


def _simulate(space: Space, trials: int, rng: random.Random) -> int:
    """Rung by rung: who passes one, and in which order, depends only on who came to it."""
    losses, total = [rng.random() for _ in range(trials)], 0
    for start, end in pairwise([0, *space.rungs, space.epochs]):
        total += len(losses) * (end - start)
        if space.asha and end < space.epochs:
            losses = (_promoted if space.asha.promote else _not_stopped)(losses, space.asha.factor)
    return total


def _not_stopped(losses: list[float], factor: int) -> list[float]:
    seen: list[float] = []
    passed = []
    for loss in losses:
        insort(seen, loss)
        if bisect_left(seen, loss) < max(1, len(seen) // factor):
            passed.append(loss)
    return passed


def _promoted(losses: list[float], factor: int) -> list[float]:
    seen: list[float] = []
    waiting: list[float] = []
    passed = []
    for count, loss in enumerate(losses, 1):
        insort(seen, loss)
        heappush(waiting, loss)
        places = math.ceil(count / factor) if count == len(losses) else count // factor
        while waiting and bisect_left(seen, waiting[0]) < places:
            passed.append(heappop(waiting))
    return passed
