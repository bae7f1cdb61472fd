"""Copies, compares, flattens and looks into the plain values that `params` is made of."""

import json
import math
from collections.abc import Mapping
from typing import Any

MISSING: Any = object()


def flatten(params: Mapping[str, Any]) -> dict[str, Any]:
    """Nested parameters under their dotted paths. Lists and empty mappings are leaves."""
    flat = {}
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            flat.update({f"{key}.{path}": leaf for path, leaf in flatten(value).items()})
        else:
            flat[str(key)] = value
    return flat


def plain(value: Any) -> Any:
    """A deep copy, made of ordinary dicts and lists."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def count_values(value: Any) -> int:
    """Keys count too, as they do when a file is read."""
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count_values, value.values()))
    return 1 + sum(map(count_values, value)) if isinstance(value, list) else 1


def is_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) < 1e308


def same(a: Any, b: Any, *, exactly: bool = False) -> bool:
    """Equality under which `true` is not 1. With `exactly`, 1.0 is not 1 either."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same(a[key], b[key], exactly=exactly) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(same(x, y, exactly=exactly) for x, y in zip(a, b, strict=True))
    if isinstance(a, bool) != isinstance(b, bool) or (exactly and isinstance(a, int) != isinstance(b, int)):
        return False
    return bool(a == b)


def step_into(container: Any, path: str) -> tuple[Any, str] | None:
    """The key or index that a dotted path starts with, and the rest. A key may itself hold dots."""
    head, _, rest = path.partition(".")
    if isinstance(container, list | tuple):
        is_index = head.isascii() and head.isdigit() and len(head) < 10 and int(head) < len(container)
        return (int(head), rest) if is_index else None
    if isinstance(container, Mapping):
        key = path
        while key:
            if key in container:
                return key, path[len(key) + 1 :]
            key = key.rpartition(".")[0]
    return None


def look_up(value: Any, path: str) -> Any:
    """The value at a dotted path, or MISSING."""
    while path:
        if (step := step_into(value, path)) is None:
            return MISSING
        value, path = value[step[0]], step[1]
    return value


def identity(params: Any) -> str:
    # As text, because to Python 1, 1.0 and True are equal.
    return json.dumps(params, sort_keys=True)
