"""How much training a sweep is likely to take."""

from tune.space import Space

# From this many trials on, the share that passes a rung is 1/factor, near enough.
_EXACT_UP_TO = 5_000


def planned_trials(space: Space) -> int | None:
    """None when only a time limit or a target ends the sweep."""
    return min(filter(None, (space.trials, space.params.size)), default=None)


def expected_epochs(space: Space, trials: int) -> float:
    """Assumes that trials arrive in no particular order of merit."""
    total, alive, reached = 0.0, float(trials), 0
    for rung in space.rungs:
        total += alive * (rung - reached)
        alive, reached = _passing(alive, space.asha.factor if space.asha else 1), rung
    return total + alive * (space.epochs - reached)


def _passing(arrivals: float, factor: int) -> float:
    """The n-th trial at a rung is judged against the first n, so early ones pass more often."""
    counted = min(int(arrivals), _EXACT_UP_TO)
    chances = [max(1, n // factor) / n for n in range(1, counted + 2)]
    return sum(chances[:-1]) + (arrivals - counted) * chances[-1]
