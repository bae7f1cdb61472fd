"""Explains YAML syntax errors, and finds typos that leave valid YAML with another meaning."""

import re
from itertools import pairwise
from typing import Any

import yaml

from tune.space import bounds, scalars
from tune.space.diagnostics import Diagnostics, Keys, SourceLocation

_IS_SPLIT = re.compile("[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?").fullmatch
_COMMA_FIX = "Write decimals with a point (0.001) and thousands as 1_000. Put a space after each list comma."


def is_empty(event: Any) -> bool:
    return _unquoted(event) == ""


def check_list(events: list[Any], keys: Keys, place: SourceLocation, diagnostics: Diagnostics) -> bool:
    """Reports `[0,001, 0,1]` and `[yes, no]`. Returns whether the list is in error."""
    if len(events) > 1 and all(_is_switch(event) for event in events):
        _warn_of_switch(events[0], keys, place, diagnostics)
    pairs = [(left, right) for left, right in pairwise(events) if _unquoted(left) and _unquoted(right)]
    spaced = not all(_touch(left, right) for left, right in pairs)
    for left, right in pairs:
        if _split_number(left, right):
            text, where = f"{left.value},{right.value}", place.on(left.start_mark.line + 1)
            if re.match("0[0-9]", right.value) or (spaced and left.value in ("0", "-0")):
                diagnostics.error(keys, f"{text} has a comma in a number", _COMMA_FIX, where)
                return True
            if spaced:
                diagnostics.warn(keys, f"{text} is read as two numbers", _COMMA_FIX, where)
    return False


def check_entry(
    previous: Any, key: Any, value: Any, keys: Keys, place: SourceLocation, diagnostics: Diagnostics
) -> bool:
    """Reports `{step: 0,1}`, `{step:1}` and `shuffle: no`. Returns whether the entry is in error."""
    if _is_switch(value):
        _warn_of_switch(value, (*keys, key.value), place, diagnostics)
    if not (text := _unquoted(key)):
        return False
    if is_empty(value) and _split_number(previous, key):
        diagnostics.error(keys, f"{previous.value},{text} has a comma in a number", _COMMA_FIX, place)
        return True
    if is_empty(value) and (joined := re.fullmatch(r"(\w+) *[:=] *(.+)", text)):
        diagnostics.error(keys, f"{text} needs a colon and a space", f"Write {joined[1]}: {joined[2]}", place)
        return True
    with diagnostics.catching(keys, place):
        scalars.check_characters(text)
        return False
    return True


def _unquoted(event: Any) -> str | None:
    return event.value if isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag else None


def _touch(left: Any, right: Any) -> bool:
    return bool(right.start_mark.index == left.end_mark.index + 1)


def _split_number(left: Any, right: Any) -> bool:
    return bool(_unquoted(left) and _touch(left, right) and _IS_SPLIT(f"{left.value},{right.value}"))


def _is_switch(event: Any) -> bool:
    return (_unquoted(event) or "").lower() in scalars.SWITCH_WORDS


def _warn_of_switch(event: Any, keys: Keys, place: SourceLocation, diagnostics: Diagnostics) -> None:
    what = f"{event.value} is read as text, and Python counts any text as true"
    diagnostics.warn(keys, what, "Write true or false. If it is text, put it in quotes.", place)


# For each of these the parser says only "did not find expected key" or the like, often of a later line. They
# are tried on a file that has failed already, so a wrong guess cannot change what a space means.
_CAUSES = [
    (r"^ *\t", "a tab in the indentation", "Indent with spaces."),
    (
        r"[\u00a0\u2000-\u200b\u202f\u3000]",
        "a non-breaking or invisible space",
        "Type plain spaces.",
    ),
    (r"[\u2018\u201c\u201d\u201e]", "curly quotes, which are not quotes to YAML", 'Type plain quotes: "'),
    (r"^(<{7}|={7}|>{7})", "a merge conflict marker", "Finish the merge."),
    (r"^\s*```", "a Markdown code fence", "Delete the line."),
    (r"^\s*(//|/\*)|,\s*//", "a comment in JavaScript's style", "Start comments with #."),
    (r'"[^"]*\\[^"\\nt]', "a backslash inside double quotes", "Use single quotes, or forward slashes."),
    (
        r"(\[|(?<!\$)\{)[^\"']*\$\{",
        "a reference inside [ ] or { } with no quotes",
        'Write it as "${params.width}".',
    ),
    (r"\uff1a", "a full-width colon", "Type a plain colon and a space."),
    (r"(^|,|(?<!\$)\{)\s*[\w.]+:[^\s/\\]", "no space after a colon", "Write key: value"),
    (r"^\s*[\w.]+\s*=", "= where YAML has a colon", "Write key: value"),
    (
        r"^\s*[\w.]+: +[^\s\[{\"'][^:]*: ",
        "two colons on one line",
        "Put the inner part in { }, or text in quotes.",
    ),
]


def explain(error: yaml.YAMLError, text: str) -> tuple[int, str, str]:
    """The line, what is wrong, and the fix."""
    lines = re.split("\r\n?|\n", text)
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else 1
        what = "a control character, which YAML does not allow"
        return line, what, "Delete it, and save the file as UTF-8."
    found = min(error.problem_mark.line, len(lines) - 1)
    started = min(error.context_mark.line, found) if error.context_mark else found
    context = error.context or ""
    if "depth" in (error.problem or ""):  # libyaml's own limit, met while it looks ahead
        return found + 1, f"nested deeper than the limit of {bounds.DEPTH} levels", "Flatten it."
    # A parser often notices a fault only on the next line. A // comment passes for text even longer.
    comments = [index for index, line in enumerate(lines[:found]) if line.lstrip().startswith("//")]
    for index in dict.fromkeys((*comments[:1], found, max(found - 1, 0), started)):
        code = lines[index][:1000].split(" #")[0]
        for pattern, what, fix in _CAUSES:
            if not code.startswith("#") and re.search(pattern, code):
                return index + 1, what, fix
    if "flow" in context:
        return started + 1, "a [ or { is not closed, or a comma is missing", "Match the brackets and commas."
    if "quoted" in context:
        what = f"a quote is not closed, or holds a bad escape ({error.problem})"
        return started + 1, what, "Match the quotes."
    if "simple key" in context:
        return started + 1, "this line is not key: value", "Add the colon, or start a comment with #."
    fix = "Line up keys of the same level, and put text that has special characters in quotes."
    return found + 1, f"not valid YAML ({error.problem})", fix
