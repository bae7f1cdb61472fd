"""Advice on the space: a bound that is too tight, a parameter with no effect, a region that diverges."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from tune.analysis.dimensions import Dimension
from tune.analysis.importance import Importance
from tune.space import bounds
from tune.space.scales import exact
from tune.storage.state import SweepState

# `python -m benchmarks.answer_rates` measures what these thresholds catch, and how often they err.
NOISY_FIT = 0.3
# How near to a bound, as a share of the range: the best trials' median, and the fitted curve's peak.
_CROWD, _PEAK = 0.2, 0.1
_IDLE_SHARE, _IDLE_FIT, _IDLE_TRIALS = 0.01, 0.5, 20
_FEWEST_DIVERGED, _CHANCE = 2, 0.05


@dataclass(frozen=True)
class Crowded:
    """The best trials lie at one bound of a range."""

    dimension: Dimension
    high: bool
    # None at a bound that is natural, such as a dropout of 0.
    wider: tuple[float, float] | None


@dataclass(frozen=True)
class Idle:
    """A parameter that made no measurable difference."""

    dimension: Dimension


@dataclass(frozen=True)
class Diverging:
    """A part of a range, or an option, in which every trial diverged."""

    dimension: Dimension
    trials: int
    # The range diverges from this value outwards. For a choice it is the option's index.
    start: float
    high: bool = True


Advice = Crowded | Idle | Diverging


def advise(
    state: SweepState,
    dimensions: Sequence[Dimension],
    normalized_ranks: Mapping[int, float],
    importance: Importance | None,
) -> list[Advice]:
    diverged = {trial.number for trial in state.finished if trial.status == "diverged"}
    advice: list[Advice] = []
    for dimension in dimensions:
        values = {number: value for number, value in dimension.values.items() if number in normalized_ranks}
        regions = list(_diverging(dimension, values, diverged, _CHANCE / len(dimensions)))
        advice += regions
        # What does nothing for the first objective may be what the others depend on.
        if importance is None or not values or importance.fit < NOISY_FIT or state.objective.others:
            continue
        if crowded := _crowded(dimension, values, normalized_ranks, importance):
            is_length = dimension.node.path == state.objective.epochs_from
            if is_length and crowded.wider and crowded.wider[0] < dimension.node.written.get("round", 1):
                crowded = replace(crowded, wider=None)  # it could be rounded to no epochs at all
            advice.append(crowded)
        elif not regions and _is_idle(dimension, values, importance):
            advice.append(Idle(dimension))
    return sorted(advice, key=lambda item: [Crowded, Diverging, Idle].index(type(item)))


def _crowded(
    dimension: Dimension,
    values: Mapping[int, float],
    normalized_ranks: Mapping[int, float],
    importance: Importance,
) -> Crowded | None:
    """Detect best trials that lie at a bound.

    The parameter must also matter, because a sampler that learns can gather its trials anywhere on a range
    with no effect.
    """
    if dimension.options or {"normal", "lognormal"} & dimension.node.written.keys() or len(values) < 8:
        return None
    # The share that chance gives a parameter falls as its trials grow in number.
    least = min(0.1, max(0.02, 4 / len(values))) * len(values) / len(normalized_ranks)
    if importance.shares[dimension] < least:
        return None
    best = sorted(values, key=lambda number: -normalized_ranks[number])[: min(10, max(3, len(values) // 6))]
    centre = median(dimension.fraction(values[number]) for number in best)
    high = centre > 0.5
    if abs(high - centre) <= _CROWD and abs(high - importance.peaks[dimension]) <= _PEAK:
        return Crowded(dimension, high, widened(dimension, high))
    return None


def _is_idle(dimension: Dimension, values: Mapping[int, float], importance: Importance) -> bool:
    """Whether a parameter was varied widely and had no effect, while the others explain the ranking well."""
    if importance.fit < _IDLE_FIT or len(values) < _IDLE_TRIALS:
        return False
    if dimension.options:
        # An option with parameters of its own may equal the others on average, and still hold the optimum.
        plain = all(option.is_constant() for option in dimension.node.children())
        tried = [sum(value == index for value in values.values()) for index in range(len(dimension.options))]
        varied = plain and min(tried) >= 3
    else:
        varied = dimension.fraction(max(values.values())) - dimension.fraction(min(values.values())) > 0.6
    return varied and importance.shares[dimension] < _IDLE_SHARE


def _diverging(
    dimension: Dimension, values: Mapping[int, float], diverged: set[int], chance: float
) -> Iterator[Diverging]:
    """Regions in which every trial diverged, and too many for that to be chance."""
    healthy = {value for number, value in values.items() if number not in diverged}
    broken = [value for number, value in values.items() if number in diverged]
    if not healthy:
        return
    if dimension.options:
        regions = [([v for v in broken if v == option], True) for option in sorted({*broken} - healthy)]
    else:
        low, high = min(healthy), max(healthy)
        regions = [([v for v in broken if v > high], True), ([v for v in broken if v < low], False)]
    for inside, upper in regions:
        by_chance = math.prod((len(broken) - drawn) / (len(values) - drawn) for drawn in range(len(inside)))
        if len(inside) >= _FEWEST_DIVERGED and by_chance * max(2, len(dimension.options)) < chance:
            yield Diverging(dimension, len(inside), min(inside) if upper else max(inside), upper)


def widened(dimension: Dimension, upwards: bool) -> tuple[float, float] | None:
    """A range to try next: the better half, extended past the bound by the whole range's width.

    Returns None at a natural bound. Rates, shares and counts have limits that a space does not state, so a
    range is never extended across 0 or 1.
    """
    written, axis = dimension.node.written, dimension.node.axis
    whole = "int" in written or "logint" in written
    low, high = next(written[kind] for kind in ("uniform", "loguniform", "int", "logint") if kind in written)
    edge = high if upwards else low
    if edge == 0 or (edge == 1 and (not upwards if whole else upwards and not axis.log)):
        return None
    if axis.log:
        ratio = min(high / low, 100)
        middle, beyond = math.sqrt(low) * math.sqrt(high), edge * ratio if upwards else edge / ratio
    else:
        middle, beyond = low / 2 + high / 2, edge + (high - low if upwards else low - high)
    if whole and upwards:
        # A count that grows a hundredfold would not fit in memory.
        beyond = min(beyond, max(4 * edge, edge + 1), bounds.WHOLE_NUMBER)
    middle, beyond = (round(end) if whole else _short(end, high - low, axis.log) for end in (middle, beyond))
    for limit in (0, 1):
        if min(edge, beyond) <= limit <= max(edge, beyond) and limit != edge:
            # A momentum or a dropout of exactly 1 learns nothing.
            halfway = upwards and limit == 1 and not whole and not axis.log
            beyond = float(f"{(edge + 1) / 2:.6g}") if halfway else limit
    if step := written.get("step"):
        steps = (int((exact(end) - exact(low)) / exact(step)) for end in (middle, beyond))
        middle, beyond = ((int if whole else float)(exact(low) + count * exact(step)) for count in steps)
    if not math.isfinite(beyond) or (beyond <= dimension.bound(True) if upwards else beyond >= edge):
        return None
    return (middle, beyond) if upwards else (beyond, middle)


def _short(value: float, span: float, log: bool) -> float:
    """With no more digits than a person would write."""
    return float(f"{value:.2g}") if log else round(value, 2 - math.floor(math.log10(span)))
