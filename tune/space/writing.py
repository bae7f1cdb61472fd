"""Writes values as YAML that `reading`, and any other YAML reader, takes back unchanged."""

import re
import sys
from typing import Any

import yaml

from tune.space.problems import Unreadable
from tune.space.values import plain

_NEEDS_NO_QUOTES = re.compile(r"(?!None$)(\.\.?/|[A-Za-z_/])[\w./@-]*", re.ASCII).fullmatch


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _NEEDS_NO_QUOTES(text) else '"')

    def represent_unreadable(self, _: Unreadable) -> yaml.ScalarNode:
        return self.represent_text("...")


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Unreadable, _Dumper.represent_unreadable)


def to_yaml(data: Any) -> str:
    return _dump(plain(data), flow=None)


def inline(value: Any) -> str:
    """A value on one line, as it would be typed."""
    return _dump([plain(value)], flow=True).strip()[1:-1]


def brief(value: Any) -> str:
    """A value as a message quotes it."""
    text = re.sub(r"(?<=[0-9])(?:\.0)?e(-?)\+?0?(?=[0-9]+([],}]|$))", r"e\1", inline(value))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _dump(data: Any, flow: bool | None) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
