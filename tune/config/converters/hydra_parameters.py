"""Converts one parameter of Hydra's Optuna sweeper, in the `params` or the `search_space` form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tune.config.converters.draft import constant
from tune.config.converters.hydra_syntax import Call, parse_expression
from tune.config.converters.ranges import number, span, stepped
from tune.errors import did_you_mean
from tune.space.scalars import Unclear
from tune.space.writing import brief

Say = Callable[[str], None]

_CASTS: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "float": float,
    "str": lambda value: str(value).lower() if isinstance(value, bool) else str(value),
    "bool": lambda value: bool(("false", "true").index(value.lower()) if isinstance(value, str) else value),
}
_FUNCTIONS = ("choice", "range", "interval", "tag", "sort", "shuffle", "glob", *_CASTS)


class NeedsConfigTree(Exception):
    """The parameter cannot be known from this file alone."""


@dataclass(frozen=True)
class _Sweep:
    """The value of a Hydra sweep expression: a choice, a range or an interval."""

    kind: str  # choice, range or interval
    values: list[Any]
    log: bool = False
    shuffled: bool = False


def from_expression(expression: Any, say: Say) -> Any:
    """An entry of `params`."""
    if not isinstance(expression, str):
        return constant(expression)
    sweep = _evaluate(parse_expression(expression))
    if not isinstance(sweep, _Sweep):
        return constant(sweep)
    if sweep.log and sweep.kind != "interval":
        say(f"Hydra ignores the log tag on a {sweep.kind}, so this is not a log scale.")
    if sweep.kind == "choice":
        return {"choice": [constant(value) for value in sweep.values]}
    if sweep.kind == "range":
        if sweep.shuffled:
            say("a shuffled range leaves out its end, unlike a plain one.")
        return stepped(*sweep.values, include_high=not sweep.shuffled)
    kind = "int" if isinstance(sweep.values[0], int) else "uniform"
    return span(f"log{kind}" if sweep.log else kind, *sweep.values)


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
    cast = _CASTS[kind]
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


def _evaluate(node: Any) -> Any:
    if isinstance(node, list):
        return [_element(item) for item in node]
    if isinstance(node, dict):
        return {key: _element(item) for key, item in node.items()}
    if not isinstance(node, Call):
        return node
    if node.name == "glob":
        raise NeedsConfigTree("glob needs Hydra's config tree. List the options in a choice.")
    if node.name not in _FUNCTIONS:
        nearest = did_you_mean(node.name, _FUNCTIONS)
        raise Unclear(f"{node.name}() is not a sweep function.{nearest}", f"Use: {', '.join(_FUNCTIONS)}")
    if node.name in ("range", "interval"):
        return _numeric(node)
    named = {key: _evaluate(value) for key, value in node.named.items()}
    reverse = node.name == "sort" and named.pop("reverse", False) is True
    arguments = [*map(_evaluate, node.arguments), *named.values()]
    if not arguments or named.keys() - {"sweep", "value", "list"}:
        raise Unclear(
            f"{node.name}() has no arguments, or a named one that it does not take", "Correct the call."
        )
    if node.name == "tag":
        if not isinstance(arguments[-1], _Sweep):
            raise Unclear("tag() must end with a sweep", "Write, for example: tag(log, interval(0.001, 1))")
        return replace(arguments[-1], log="log" in arguments[:-1])
    if node.name == "choice":
        return _Sweep("choice", list(map(_single, arguments)))
    subject = arguments[0] if len(arguments) == 1 else _Sweep("choice", list(map(_single, arguments)))
    if node.name == "shuffle":
        return replace(subject, shuffled=True) if isinstance(subject, _Sweep) else subject
    try:
        return _sort(subject, reverse) if node.name == "sort" else _cast(subject, node.name)
    except (TypeError, ValueError, OverflowError):
        raise Unclear(f"{node.name}() cannot take these values", "Correct the call.") from None


def _numeric(call: Call) -> _Sweep:
    names = ("start", "stop", "step") if call.name == "range" else ("start", "end")
    given = dict(zip(names, map(_element, call.arguments), strict=False))
    if len(call.arguments) > len(names) or call.named.keys() - names[len(given) :]:
        raise Unclear(f"{call.name}() takes {', '.join(names)}", "Correct the call.")
    given |= {key: _element(value) for key, value in call.named.items()}
    if call.name == "interval":
        return _Sweep("interval", [float(number(given, name)) for name in names])
    if "stop" not in given:
        given |= {"start": 0, "stop": given.get("start")}
    return _Sweep("range", [number(given, "start"), number(given, "stop"), number(given, "step", 1)])


def _element(node: Any) -> Any:
    return _single(_evaluate(node))


def _single(value: Any) -> Any:
    if isinstance(value, _Sweep):
        raise Unclear(f"a {value.kind} cannot stand inside another value", "Give it a parameter of its own.")
    return value


def _sort(subject: Any, reverse: bool) -> Any:
    if isinstance(subject, _Sweep) and subject.kind == "choice":
        return replace(subject, values=_sort(subject.values, reverse))
    return sorted(subject, reverse=reverse) if isinstance(subject, list) else subject


def _cast(subject: Any, name: str) -> Any:
    if isinstance(subject, _Sweep):
        if subject.kind != "choice" and name not in ("int", "float"):
            raise ValueError(name)
        return replace(subject, values=_cast(subject.values, name))
    if isinstance(subject, dict):
        return {key: _cast(item, name) for key, item in subject.items()}
    return [_cast(item, name) for item in subject] if isinstance(subject, list) else _CASTS[name](subject)
