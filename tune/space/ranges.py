"""Checks a numeric distribution as it is written, and builds its node."""

import math
from dataclasses import dataclass
from typing import Any

from tune.space import bounds
from tune.space.axis import Axis
from tune.space.diagnostics import Diagnostics, Keys, Unreadable, dotted
from tune.space.scalars import Unclear
from tune.space.scales import TAIL, LogNormal, Normal, Rounded, Scale, Steps, exact
from tune.space.tree import Range
from tune.space.values import is_number
from tune.space.writing import brief


@dataclass(frozen=True)
class Form:
    """How one kind of range is written: its two numbers, an example, and the keys allowed beside it."""

    pair: str
    example: str
    takes: tuple[str, ...]


RANGES = {
    "uniform": Form("[low, high]", "[0, 0.5]", ("step", "round")),
    "loguniform": Form("[low, high]", "[1e-5, 1e-2]", ("round",)),
    "int": Form("[low, high]", "[1, 4]", ("step",)),
    "logint": Form("[low, high]", "[32, 512]", ()),
    "normal": Form("[mean, standard deviation]", "[0.9, 0.02]", ("round",)),
    "lognormal": Form("[median, factor]", "[1e-3, 3]", ("round",)),
}


def build_range(
    kind: str, written: dict[str, Any], keys: Keys, key: str, diagnostics: Diagnostics
) -> Range | None:
    pair = written[kind]
    parts = [*written.values(), *(pair if type(pair) is list else [])]
    if any(isinstance(part, Unreadable) for part in parts):
        return None
    path = dotted(keys[1:])
    with diagnostics.catching(keys, diagnostics.place((*keys, kind))):
        a, b = _pair(kind, pair)
        step, unit = _positive(written, "step", kind), _positive(written, "round", kind)
        if step and unit:
            raise Unclear("step and round cannot be used together", "Keep one.")
        if kind.endswith("normal"):
            axis, scale = Axis(key, path, "float", TAIL, 1 - TAIL), _normal_scale(kind, a, b)
        else:
            _check_ends(kind, a, b)
            axis, scale = _stepped(kind, a, b, step, key, path) if step else _direct(kind, a, b, key, path)
        if written.get("default") is not None and not is_number(written["default"]):
            what = f"the default of a range must be a number, got {brief(written['default'])}"
            raise Unclear(what, f"Write, for example: default: {brief(a)}")
        if unit and max(abs(scale.value(axis.low)), abs(scale.value(axis.high))) + unit > 1e308:
            raise Unclear("the rounded values are too large for a number", "Narrow the range.")
        return Range(keys, path, axis, written, Rounded(scale, unit) if unit else scale)
    return None


def _pair(kind: str, pair: Any) -> tuple[float, float]:
    if isinstance(pair, list) and len(pair) == 2 and all(map(is_number, pair)):
        return pair[0], pair[1]
    form = RANGES[kind]
    fix = f"Write, for example: {{{kind}: {form.example}}}"
    if isinstance(pair, list) and any(isinstance(end, str) and "${params." in end for end in pair):
        fix = "A range cannot depend on a parameter. Search a ratio, and multiply in the trainable."
    elif isinstance(pair, list) and len(pair) > 2:
        fix += ". Decimals take a point, not a comma; a list of options is a choice."
    elif isinstance(pair, list) and any(isinstance(end, str) for end in pair):
        fix += ", with no quotes or units."
    raise Unclear(f"{kind} takes two finite numbers, {form.pair}, got {brief(pair)}", fix)


def _positive(written: dict[str, Any], name: str, kind: str) -> float | None:
    if name not in written or name not in RANGES[kind].takes:
        return None
    value = written[name]
    if not is_number(value) or value <= 0 or (kind == "int" and value != int(value)):
        number = "whole number" if kind == "int" else "number"
        raise Unclear(
            f"{name} must be a {number} above 0, got {brief(value)}", f"Write, for example: {name}: 2"
        )
    return value


def _check_ends(kind: str, low: float, high: float) -> None:
    ends = brief([low, high])
    if low > high:
        raise Unclear(f"the low end comes first, got {ends}", f"Write {{{kind}: {brief([high, low])}}}")
    if kind.endswith("int") and (low != int(low) or high != int(high)):
        fix = f"For fractions, write {{{kind.replace('int', 'uniform')}: {ends}}}"
        raise Unclear(f"{kind} takes whole numbers, got {ends}", fix)
    if kind.endswith("int") and max(abs(low), abs(high)) > bounds.WHOLE_NUMBER:
        raise Unclear(f"{ends} is past the limit of 2^53 for whole numbers", "Narrow the range.")
    if kind.startswith("log") and low <= 0:
        if low == 0 < high:
            start = 1 if kind == "logint" else "1e-6" if high > 1e-5 else f"{high / 1000:g}"
            fix = f"To include zero, write: {{choice: [0, {{{kind}: [{start}, {brief(high)}]}}]}}"
        else:
            fix = f"The ends are plain values, not exponents, as in {{{kind}: {RANGES[kind].example}}}"
        raise Unclear(f"a log range must start above 0, got {ends}", fix)
    if kind.endswith("uniform") and float(low) == float(high):
        raise Unclear(f"both ends are the same, got {ends}", f"To fix the value, write just {brief(low)}")


def _direct(kind: str, low: float, high: float, key: str, path: str) -> tuple[Axis, Scale]:
    if kind.endswith("int"):
        return Axis(key, path, "int", int(low), int(high), log=kind == "logint"), Scale()
    return Axis(key, path, "float", float(low), float(high), log=kind == "loguniform"), Scale()


def _stepped(kind: str, low: float, high: float, step: float, key: str, path: str) -> tuple[Axis, Scale]:
    steps = (exact(high) - exact(low)) // exact(step)
    if steps > bounds.WHOLE_NUMBER:
        raise Unclear(f"a step of {brief(step)} is too small for this range", "Leave the step out.")
    return Axis(key, path, "int", 0, steps), Steps(exact(low), exact(step), whole=kind == "int")


def _normal_scale(kind: str, centre: float, spread: float) -> Scale:
    got, fix = brief([centre, spread]), f"Write, for example: {{{kind}: {RANGES[kind].example}}}"
    if kind == "normal":
        if spread <= 0 or abs(centre) + 4.0 * spread > 1e300:
            raise Unclear(f"normal takes a mean and a standard deviation above 0, got {got}", fix)
        return Normal(centre, spread)
    if centre <= 0 or spread <= 1 or abs(math.log10(centre)) + 4 * math.log10(spread) > 300:
        fix += ", which puts two thirds of the values within a factor of 3 of 1e-3."
        raise Unclear(f"lognormal takes a median above 0 and a factor above 1, got {got}", fix)
    return LogNormal(centre, spread)
