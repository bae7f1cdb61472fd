"""Advice on the space: a bound that is too tight, a parameter with no effect, a region that fails.

Advice is given only where the trials bear it out. `python -m benchmarks.answer_rates` measures what the
thresholds catch, and how often they err.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

import numpy as np

from tune.analysis.dimensions import Dimension
from tune.analysis.importance import Importance, importance, trials_needed
from tune.analysis.ranking import normalized_ranks
from tune.search.early_results import early_results
from tune.space import bounds
from tune.space.scales import exact
from tune.storage.state import SweepState

NOISY_FIT = 0.3
# How near to a bound, as a share of the range: the best trials' median, and the fitted curve's peak.
_CROWD, _PEAK = 0.2, 0.1
_IDLE_SHARE, _IDLE_FIT, _IDLE_TRIALS, _IDLE_CORRELATION = 0.01, 0.5, 20, 0.5
_FEWEST_BROKEN, _FEWEST_GOOD, _CHANCE = 2, 8, 0.05
_WITHOUT_A_SCORE = ("diverged", "failed", "rejected", "infeasible")

Ranks = Mapping[int, float]


@dataclass(frozen=True)
class Crowded:
    """The best trials lie at one bound of a range."""

    dimension: Dimension
    high: bool
    # None at a bound that is natural, such as a dropout of 0.
    wider: tuple[float, float] | None


@dataclass(frozen=True)
class NearBound:
    """The winner lies near a bound, but the trials do not show that a wider range would pay."""

    dimension: Dimension
    high: bool


@dataclass(frozen=True)
class Idle:
    """A parameter that made no measurable difference, also among the good trials."""

    dimension: Dimension


@dataclass(frozen=True)
class Unread:
    """A parameter that the loop never reads."""

    dimension: Dimension


@dataclass(frozen=True)
class Broken:
    """A part of a range, or an option, in which every trial diverged or failed."""

    dimension: Dimension
    trials: int
    how: str
    # The range is broken from this value outwards. For a choice it is the option's index.
    start: float
    high: bool = True


Item = Unread | Crowded | Broken | NearBound | Idle


@dataclass(frozen=True)
class Advice:
    """What the trials say of the space."""

    # Which trials are ranked: "all", or "finished" since early results misled. "early" is all of them too,
    # where it is not known whether the order of the stopped ones would have lasted.
    basis: Literal["all", "finished", "early"]
    ranks: Ranks
    importance: Importance | None
    # The same in the better half of the finished trials, where hopeless settings hide nothing.
    among_good: Importance | None
    items: list[Item]
    # Whether the best trials lie well inside every range that matters.
    has_room: bool


def advise(state: SweepState, dimensions: Sequence[Dimension]) -> Advice:
    finished, basis = normalized_ranks(state, with_stopped=False), _basis(state)
    ranks = finished if basis == "finished" else normalized_ranks(state)
    items: list[Item] = [Unread(dimension) for dimension in dimensions if _is_unread(state, dimension)]
    read = [dimension for dimension in dimensions if all(item.dimension is not dimension for item in items)]
    good = _best(finished, max(len(finished) // 2, trials_needed(read, finished)))
    effects = importance(read, ranks)
    among_good = importance(read, good) if len(good) < len(finished) else None
    # What does nothing for the first objective may be what the others depend on.
    is_clear = basis != "early" and effects and effects.fit >= NOISY_FIT and not state.objective.others
    has_room = bool(is_clear) and not state.option_of and any(not dimension.options for dimension in read)
    for dimension in read:
        items += (regions := [*_broken(state, dimension, _CHANCE / len(read))])
        values = {number: value for number, value in dimension.values.items() if number in ranks}
        if is_clear and effects and values:
            if crowded := _crowded(state, dimension, values, ranks, effects):
                items.append(crowded)
                has_room = False
                continue
            if (
                among_good
                and not regions
                and not state.option_of
                and _is_idle(dimension, finished, effects, among_good)
            ):
                items.append(Idle(dimension))
                continue
            has_room &= (
                not dimension.has_bounds or abs(_centre(dimension, values, ranks) - 0.5) < 0.5 - _CROWD
            )
        if near := _near_bound(state, dimension):
            items += [near] * (not state.option_of)  # the verdict says it of each option
            has_room = False
    items.sort(key=lambda item: [Unread, Crowded, Broken, NearBound, Idle].index(type(item)))
    return Advice(basis, ranks, effects, among_good, items, has_room)


def _basis(state: SweepState) -> Literal["all", "finished", "early"]:
    verdict = early_results(state).verdict
    if verdict == "misled":
        return "finished"
    return "all" if verdict == "predicted" or not any(t.was_stopped for t in state.finished) else "early"


def _best(ranks: Ranks, count: int) -> dict[int, float]:
    return {number: ranks[number] for number in sorted(ranks, key=lambda number: -ranks[number])[:count]}


def _is_unread(state: SweepState, dimension: Dimension) -> bool:
    told = [trial for number in dimension.values if (trial := state.trials[number]).unread is not None]
    is_proof = any(trial.status == "completed" for trial in told)  # it may be read only in a late epoch
    return is_proof and all(dimension.node.path in (trial.unread or ()) for trial in told)


def _centre(dimension: Dimension, values: Mapping[int, float], ranks: Ranks) -> float:
    """Where in its range the best trials lie, from 0 to 1."""
    best = _best({number: ranks[number] for number in values}, min(10, max(3, len(values) // 6)))
    return median(dimension.fraction(values[number]) for number in best)


def _is_open(state: SweepState, dimension: Dimension, high: bool) -> bool:
    """Whether the trial that went furthest that way has a score. If not, a wider range would only fail."""
    ended = [number for number in dimension.values if state.trials[number].finished]
    furthest = (max if high else min)(ended, key=dimension.values.__getitem__, default=None)
    return furthest is None or state.trials[furthest].status not in _WITHOUT_A_SCORE


def _near_bound(state: SweepState, dimension: Dimension) -> NearBound | None:
    value = dimension.values.get(state.best.number) if state.best else None
    if value is None or not dimension.has_bounds or abs(dimension.fraction(value) - 0.5) < 0.5 - _PEAK:
        return None
    return NearBound(dimension, dimension.fraction(value) > 0.5)


def _crowded(
    state: SweepState, dimension: Dimension, values: Mapping[int, float], ranks: Ranks, effects: Importance
) -> Crowded | None:
    """Detect best trials that lie at a bound.

    The parameter must also matter, because a sampler that learns can gather its trials anywhere on a range
    with no effect.
    """
    if not dimension.has_bounds or len(values) < _FEWEST_GOOD:
        return None
    # The share that chance gives a parameter falls as its trials grow in number.
    if effects.shares[dimension] < min(0.1, max(0.02, 4 / len(values))) * len(values) / len(ranks):
        return None
    high = (centre := _centre(dimension, values, ranks)) > 0.5
    is_crowded = abs(high - centre) <= _CROWD and abs(high - effects.peaks[dimension]) <= _PEAK
    if not (is_crowded and _is_open(state, dimension, high)):
        return None
    crowded = Crowded(dimension, high, widened(dimension, high))
    is_length = dimension.node.path == state.objective.epochs_from
    if is_length and crowded.wider and crowded.wider[0] < dimension.node.written.get("round", 1):
        return replace(crowded, wider=None)  # it could be rounded to no epochs at all
    return crowded


def _is_idle(dimension: Dimension, finished: Ranks, effects: Importance, among_good: Importance) -> bool:
    """Whether the best finished trials differ widely in it, to no effect, while others order them."""
    ranks = {number: rank for number, rank in finished.items() if number in dimension.values}
    if len(ranks) < _IDLE_TRIALS or min(effects.fit, among_good.fit) < _IDLE_FIT:
        return False
    if max(effects.shares[dimension], among_good.shares[dimension]) >= _IDLE_SHARE:
        return False
    best = _best(ranks, max(_FEWEST_GOOD, len(ranks) // 4))
    values = [dimension.values[number] for number in best]
    if dimension.options:
        # An option with parameters of its own may equal the others on average, and still hold the optimum.
        is_plain = all(option.is_constant() for option in dimension.node.children())
        return is_plain and all(values.count(index) >= 2 for index in range(len(dimension.options)))
    places = [*map(dimension.fraction, values)]
    if np.ptp(places) <= 0.6:
        return False
    return (
        not np.ptp([*best.values()]) or abs(np.corrcoef(places, [*best.values()])[0, 1]) < _IDLE_CORRELATION
    )


def _broken(state: SweepState, dimension: Dimension, chance: float) -> Iterator[Broken]:
    """Regions in which every trial diverged or failed, and too many for that to be chance."""
    ended = [(state.trials[n].status, v) for n, v in dimension.values.items() if state.trials[n].finished]
    broken = [(status, value) for status, value in ended if status in ("diverged", "failed")]
    healthy = {value for status, value in ended if status not in ("diverged", "failed")}
    if not healthy:
        return
    if dimension.options:
        options = sorted({value for _, value in broken} - healthy)
        regions = [([one for one in broken if one[1] == option], True) for option in options]
    else:
        low, high = min(healthy), max(healthy)
        regions = [
            ([one for one in broken if one[1] > high], True),
            ([one for one in broken if one[1] < low], False),
        ]
    for inside, upper in regions:
        by_chance = math.prod((len(broken) - drawn) / (len(ended) - drawn) for drawn in range(len(inside)))
        if len(inside) >= _FEWEST_BROKEN and by_chance * max(2, len(dimension.options)) < chance:
            statuses, values = zip(*inside, strict=True)
            how = " or ".join(sorted({*statuses}))
            yield Broken(dimension, len(inside), how, min(values) if upper else max(values), upper)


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
