"""Writes values as YAML that any YAML reader reads back unchanged."""

import re
import sys
from itertools import islice
from typing import Any

import yaml

from tune.space.diagnostics import Unreadable
from tune.space.values import plain

_NEEDS_NO_QUOTES = re.compile(r"(?!None$)(\.\.?/|[A-Za-z_/])[\w./@-]*", re.ASCII).fullmatch


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that quotes all text that could be read as something else."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _NEEDS_NO_QUOTES(text) else '"')

    def represent_table(self, table: dict[str, Any]) -> yaml.MappingNode:
        """A distribution or a small section stays on one line."""
        items = [item for value in table.values() for item in (value if isinstance(value, list) else [value])]
        is_small = len(table) <= 4 and not any(isinstance(item, dict) for item in items)
        return self.represent_mapping("tag:yaml.org,2002:map", table, self.default_flow_style or is_small)

    def represent_unreadable(self, _: Unreadable) -> yaml.ScalarNode:
        return self.represent_text("...")


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_table)
_Dumper.add_representer(Unreadable, _Dumper.represent_unreadable)


def to_yaml(data: Any) -> str:
    return _dump(plain(data), flow=None)


def inline(value: Any) -> str:
    """A value on one line, as it would be typed."""
    return _dump([plain(value)], flow=True).strip()[1:-1]


def brief(value: Any) -> str:
    """A value as a message quotes it."""
    text = re.sub(r"(?<=[0-9])(?:\.0)?e(-?)\+?0?(?=[0-9]+([],}]|$))", r"e\1", inline(_start_of(value)))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _start_of(value: Any) -> Any:
    """More than a message has room for, so that a huge value is not written out only to be cut."""
    if isinstance(value, dict):
        return {key[:99]: _start_of(item) for key, item in islice(value.items(), 30)}
    if isinstance(value, list):
        return [_start_of(item) for item in value[:30]]
    return value[:99] if isinstance(value, str) else value


def _dump(data: Any, flow: bool | None) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
