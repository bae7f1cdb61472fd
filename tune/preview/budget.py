"""How much training a sweep is likely to take."""

import random
from bisect import bisect_left
from statistics import fmean

from tune.space import Space

_SIMULATED_TRIALS = 10_000


def planned_trials(space: Space) -> int | None:
    """None when only a time limit or a target ends the sweep."""
    if space.trials is None and space.sampler.type != "grid":
        return None
    return min(filter(None, (space.trials, space.params.size)))


def expected_epochs(space: Space, trials: int) -> float:
    """Simulates sweeps whose trials come in no order of merit, and keep their rank from rung to rung.

    A formula in 1/factor falls short by a third or more: while a rung has seen few trials, far more pass it.
    """
    rng, simulated = random.Random(0), min(trials, _SIMULATED_TRIALS)
    sweeps = [_simulate(space, simulated, rng) for _ in range(_SIMULATED_TRIALS // simulated)]
    return fmean(sweeps) * trials / simulated


def _simulate(space: Space, trials: int, rng: random.Random) -> int:
    seen: dict[int, list[float]] = {rung: [] for rung in space.rungs}
    factor, total = space.asha.factor if space.asha else 1, 0
    for _ in range(trials):
        loss, last_epoch = rng.random(), space.epochs
        for rung, losses in seen.items():
            losses.insert(better := bisect_left(losses, loss), loss)
            if better >= max(1, len(losses) // factor):
                last_epoch = rung
                break
        total += last_epoch
    return total
