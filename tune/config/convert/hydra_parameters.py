"""Converts one parameter of Hydra's Optuna sweeper, in the `params` or the `search_space` form."""

from typing import Any

from tune.config.convert.draft import Say, constant, number, span, stepped
from tune.errors import InputError
from tune.space import Unclear, bounds, brief

# Hydra's parser takes about a second for this many characters.
_LONGEST_EXPRESSION = 10_000


class NeedsConfigTree(Exception):
    """The parameter cannot be known from this file alone."""


def from_expression(expression: Any, say: Say) -> Any:
    """An entry of `params`. Hydra's parser reads it, and the meaning is that of the Optuna sweeper."""
    if not isinstance(expression, str):
        return constant(expression)
    sweep = _parse(expression)
    from hydra.core.override_parser.types import ChoiceSweep, Glob, IntervalSweep, RangeSweep

    if isinstance(sweep, Glob):
        raise NeedsConfigTree("glob needs Hydra's config tree. List the options in a choice.")
    if isinstance(sweep, IntervalSweep):
        kind, ends = "int" if isinstance(sweep.start, int) else "uniform", vars(sweep)
        return span(f"log{kind}" if "log" in sweep.tags else kind, number(ends, "start"), number(ends, "end"))
    if not isinstance(sweep, ChoiceSweep | RangeSweep):
        return constant(_unquoted(sweep))
    if "log" in sweep.tags:
        kind = "choice" if isinstance(sweep, ChoiceSweep) else "range"
        say(f"Hydra ignores the log tag on a {kind}, so this is not a log scale.")
    if isinstance(sweep, ChoiceSweep):
        return {"choice": [constant(value) for value in _unquoted(sweep.list)]}
    if sweep.shuffle:
        say("a shuffled range leaves out its end, unlike a plain one.")
    low, high, step = (number(vars(sweep), key) for key in ("start", "stop", "step"))
    return stepped(low, high, step, include_high=not sweep.shuffle)


def from_search_space(spec: Any, say: Say) -> Any:
    """An entry of the older `search_space`."""
    kind = spec.get("type") if isinstance(spec, dict) else None
    if kind not in ("categorical", "int", "float"):
        raise Unclear(f"{brief(spec)} has no known type", "Write type: int, float or categorical.")
    reads = ("choices",) if kind == "categorical" else ("low", "high", "log", "step")
    if ignored := [key for key in spec if key not in ("type", *reads) and spec[key] is not None]:
        say(f"not carried over: {', '.join(ignored)}")
    if kind == "categorical":
        choices = spec.get("choices")
        return {"choice": [constant(value) for value in choices] if isinstance(choices, list) else choices}
    cast = int if kind == "int" else float
    low, high = cast(number(spec, "low")), cast(number(spec, "high"))
    name = "int" if kind == "int" else "uniform"
    if spec.get("log") not in (None, True, False):
        raise Unclear(f"log must be true or false, got {brief(spec['log'])}", "Write log: true.")
    if spec.get("step") is None:
        return span(f"log{name}" if spec.get("log") else name, low, high)
    if spec.get("log"):
        say("Hydra ignores step on a log scale, so it is left out.")
        return span(f"log{name}", low, high)
    return stepped(low, high, cast(number(spec, "step")), include_high=True)


def _parse(expression: str) -> Any:
    try:
        from hydra.core.override_parser.overrides_parser import OverridesParser
        from hydra.errors import HydraException
    except ImportError:
        raise InputError(
            "Hydra's parser reads this file's expressions, and is not installed.\n"
            "  Run: pip install 'hydra-core>=1.3,<1.4'"
        ) from None
    if len(expression) > _LONGEST_EXPRESSION or sum(map(expression.count, "([{")) > bounds.VALUES // 100:
        raise Unclear("this expression is past the limits on size and nesting", "Simplify it.")
    try:
        return OverridesParser.create().parse_override(f"x={expression}").value()
    except (HydraException, RecursionError) as error:
        cause = " ".join(str(error).partition("See https:")[0].split())[:300]
        fix = "Match the brackets and commas, and put text with special characters in quotes."
        raise Unclear(f"Hydra cannot read {brief(expression)}: {cause}", fix) from None


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unquoted(key): _unquoted(item) for key, item in value.items()}
    return [*map(_unquoted, value)] if isinstance(value, list) else getattr(value, "text", value)
