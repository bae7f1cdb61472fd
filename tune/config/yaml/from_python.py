"""Converts values from Python into a space's document, under the same rules as a file."""

import math
import os
from collections.abc import Mapping
from typing import Any

from tune.space import bounds
from tune.space.diagnostics import Diagnostics, Keys, SourceLocation, Table, Unreadable


def from_python(data: Any, place: SourceLocation, diagnostics: Diagnostics, under: Keys = ()) -> Any:
    count = 0

    def visit(value: Any, keys: Keys) -> Any:
        nonlocal count
        count += 1
        if len(keys) > bounds.DEPTH or count > bounds.VALUES:
            what = f"past the limit of {bounds.DEPTH} levels or {bounds.VALUES:,} values"
            diagnostics.stop(keys[:3], what, "Keep data in files of its own, and pass their paths.", place)
        if isinstance(value, Mapping):
            table = Table()
            for key, item in value.items():
                name = str(key).lower() if isinstance(key, bool) else str(key)
                if name in table:
                    diagnostics.error((*keys, name), "this key is given twice", "Keep one.", place)
                table.put(name, visit(item, (*keys, name)), place)
            return table
        if isinstance(value, list | tuple | range):
            return [visit(item, (*keys, index)) for index, item in enumerate(value)]
        if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and torch's numbers and arrays
            return visit(value.tolist(), keys)
        return _scalar(value, keys, place, diagnostics)

    return visit(data, under)


def _scalar(value: Any, keys: Keys, place: SourceLocation, diagnostics: Diagnostics) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and math.isnan(value):
        diagnostics.error(keys, "NaN cannot be a value, because it equals nothing", "Pass None.", place)
    elif isinstance(value, int) and abs(value) > 1e298:
        diagnostics.error(keys, "this whole number is too large", "Pass a float, or text.", place)
    elif value is None or type(value) in (bool, int, float, str):
        return value
    else:
        fix = "Pass numbers, text, lists and dicts, and build other objects from them in the trainable."
        diagnostics.error(keys, f"a {type(value).__name__} is not a plain value", fix, place)
    return Unreadable()
