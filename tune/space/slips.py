"""Typing slips that leave valid YAML with another meaning, and show only in how values sit side by side."""

import re
from itertools import pairwise
from typing import Any

import yaml

from tune.space import scalars
from tune.space.problems import Keys, Place, Problems

_IS_SPLIT = re.compile("[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?").fullmatch
_COMMA_FIX = "Write decimals with a point (0.001) and thousands as 1_000. Put a space after each list comma."


def is_empty(event: Any) -> bool:
    return _unquoted(event) == ""


def in_list(events: list[Any], keys: Keys, place: Place, problems: Problems) -> bool:
    """Reports `[0,001, 0,1]` and `[yes, no]`. Returns whether the list is beyond use."""
    if len(events) > 1 and all(_is_switch(event) for event in events):
        _warn_of_switch(events[0], keys, place, problems)
    pairs = [(left, right) for left, right in pairwise(events) if _unquoted(left) and _unquoted(right)]
    spaced = not all(_touch(left, right) for left, right in pairs)
    for left, right in pairs:
        if _split_number(left, right):
            what, where = (
                f"{left.value},{right.value} has a comma in a number",
                place.on(left.start_mark.line + 1),
            )
            if re.match("0[0-9]", right.value) or (spaced and left.value in ("0", "-0")):
                problems.error(keys, what, _COMMA_FIX, where)
                return True
            if spaced:
                problems.warn(keys, f"{left.value},{right.value} is read as two numbers", _COMMA_FIX, where)
    return False


def in_entry(previous: Any, key: Any, value: Any, keys: Keys, place: Place, problems: Problems) -> bool:
    """Reports `{step: 0,1}`, `{step:1}` and `shuffle: no`. Returns whether the entry is in error."""
    if _is_switch(value):
        _warn_of_switch(value, (*keys, key.value), place, problems)
    if not (text := _unquoted(key)):
        return False
    if is_empty(value) and _split_number(previous, key):
        problems.error(keys, f"{previous.value},{text} has a comma in a number", _COMMA_FIX, place)
        return True
    if is_empty(value) and (joined := re.fullmatch(r"(\w+) *[:=] *(.+)", text)):
        problems.error(keys, f"{text} needs a colon and a space", f"Write {joined[1]}: {joined[2]}", place)
        return True
    try:
        scalars.check_characters(text)
    except scalars.Unclear as unclear:
        problems.error(keys, unclear.args[0], unclear.args[1], place)
        return True
    return False


def _unquoted(event: Any) -> str | None:
    return event.value if isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag else None


def _touch(left: Any, right: Any) -> bool:
    return bool(right.start_mark.index == left.end_mark.index + 1)


def _split_number(left: Any, right: Any) -> bool:
    return bool(_unquoted(left) and _touch(left, right) and _IS_SPLIT(f"{left.value},{right.value}"))


def _is_switch(event: Any) -> bool:
    return (_unquoted(event) or "").lower() in scalars.SWITCH_WORDS


def _warn_of_switch(event: Any, keys: Keys, place: Place, problems: Problems) -> None:
    what = f"{event.value} is read as text, and Python counts any text as true"
    problems.warn(keys, what, "Write true or false. If it is text, put it in quotes.", place)
