"""Builds the numeric ranges that both converters write."""

from typing import Any

from tune.space import scalars
from tune.space.scalars import Unclear
from tune.space.scales import exact
from tune.space.values import is_number
from tune.space.writing import brief


def number(spec: dict[str, Any], key: str, default: float | None = None) -> Any:
    """A number in quotes counts: people quote 1e-5 because YAML 1.1 readers take it for text anyway."""
    value = default if spec.get(key) is None else spec[key]
    if value is None:
        raise Unclear(f"{key} is missing", f"Add {key}.")
    value = scalars.resolve(value) if isinstance(value, str) else value
    if not is_number(value):
        raise Unclear(f"{key} must be a finite number, got {brief(value)}", "Write a number, such as 0.001.")
    return value


def span(kind: str, low: float, high: float, **beside: float) -> Any:
    """A range, or just its value when it has only one."""
    if low == high and "round" not in beside:
        return low if kind.endswith("int") else float(low)
    return {kind: [low, high], **beside}


def stepped(low: float, high: float, step: float, *, include_high: bool) -> Any:
    """Steps from `low`, ending on the last one that is reached."""
    if step <= 0 or high < low or (high == low and not include_high):
        what = f"there are no values from {brief(low)} to {brief(high)} in steps of {brief(step)}"
        raise Unclear(what, "Put the low end first, with a step above 0.")
    steps, rest = divmod(exact(high) - exact(low), exact(step))
    last = exact(low) + exact(step) * (steps if rest or include_high else steps - 1)
    if all(isinstance(value, int) for value in (low, high, step)):
        return span("int", low, int(last), **({} if step == 1 else {"step": step}))
    return span("uniform", low, float(last), step=step)
