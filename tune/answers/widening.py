"""Moves a range past the bound that its best trials crowd."""

import math

from tune.answers.dimensions import Dimension
from tune.space import bounds
from tune.space.scales import exact


def widened(dimension: Dimension, upwards: bool) -> tuple[float, float] | None:
    """The better half of the range, and as much again as the whole beyond it. None at a natural bound.

    Rates, shares and counts have limits that a space does not state, so a range is never taken across 0 or 1.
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
