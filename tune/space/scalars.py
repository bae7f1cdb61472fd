"""Reads unquoted values by the rules of YAML 1.2, and reports common typing mistakes."""

import math
import re
import unicodedata
from typing import Any

_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_NUMBER = rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
_IS_INT = re.compile(rf"[-+]?{_DIGITS}").fullmatch
_IS_PADDED = re.compile("[-+]?0[0-9]+").fullmatch
_IS_FLOAT = re.compile(_NUMBER).fullmatch
_IS_PREFIXED = re.compile("0x[0-9a-fA-F]+|0o[0-7]+").fullmatch
_IS_INFINITY = re.compile(r"[-+]?\.(inf|Inf|INF)").fullmatch
_HAS_COMMA = re.compile(r"[-+]?[0-9][0-9.]*,[0-9][0-9,.]*([eE][-+]?[0-9]+)?").fullmatch
_HAS_GROUPS = re.compile(r"[-+]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]+)?").fullmatch
_IS_TUPLE = re.compile(rf"\(\s*{_NUMBER}\s*(,.*)?|{_NUMBER}\s*\)|\([^()]*,[^()]*\)|\(\w+|\w+\)").fullmatch
_IS_SUM = re.compile(rf"{_NUMBER}(\s*%|(\s*(\*\*?|[/^;\u00d7]|,\s)\s*{_NUMBER}|\s+{_NUMBER})+)").fullmatch
_IS_CALL = re.compile(r"(\w+\.)?(q?(log_?)?uniform|choice|q?(log)?randint|range|interval)\(.*").fullmatch
_HAS_TAIL = re.compile(rf"({_NUMBER}|[Tt]rue|[Ff]alse|null)\s*(#.*|//.*|[,;])").fullmatch
_IS_NEAR_NUMBER = re.compile(
    r"[-+]?(([0-9.]+ ?)?[eE] ?-[-+ .0-9]+|[0-9.]+[eE]-|inf|Inf|infinity|Infinity)"
).fullmatch
_IS_BARE_LIST = re.compile(r"[\w.+-]+(,[\w.+-]+)+,?|\w+,").fullmatch
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb")
_INVISIBLE = re.compile("[\u00a0\u00ad\u2000-\u200b\u200e\u200f\u202f\u2060\u3000\ufeff]")
_LONGEST_NUMBER = 300

SWITCH_WORDS = {"yes": True, "no": False, "on": True, "off": False}


class Unclear(Exception):
    """A value that could mean two things. Its arguments are what is wrong, and the fix."""


def resolve(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _IS_INFINITY(text):
        return float(text.replace(".", ""))
    if len(text) > _LONGEST_NUMBER:
        return text
    # A number copied from a paper or a slide often has a typographic minus.
    digits = text if text.isascii() else text.translate(_DASHES)
    if _IS_INT(digits):
        return int(digits)
    if _IS_PREFIXED(digits):
        return int(digits, 0)
    if _IS_FLOAT(digits):
        if math.isinf(number := float(digits)):
            raise Unclear(f"{text} is too large for a number", f'Write .inf, or "{text}" for text.')
        return number
    _refuse_mistakes(text)
    return text


def check_characters(text: str) -> None:
    if found := _INVISIBLE.search(text):
        name = unicodedata.name(found[0]).lower()
        raise Unclear(f"{text!a} holds an invisible character, a {name}", "Delete it, or type a plain space.")
    if text.startswith(_CURLY_QUOTES):
        raise Unclear(
            f"{text} has curly quotes, which YAML takes as part of the text", 'Type plain quotes: "'
        )


def warning_for(text: str) -> tuple[str, str] | None:
    """Why an unquoted value may not be read as its writer meant, and the fix."""
    if len(text) > _LONGEST_NUMBER:
        return None
    if not text:
        return "there is no value, so it is null", "Write null if you mean that, or check the indentation."
    if _IS_PADDED(text):
        return f"{text} is read as the number {int(text)}", f'Write {int(text)}, or "{text}" for text.'
    if _IS_FLOAT(text):
        return None
    if _IS_NEAR_NUMBER(text):
        fix = "Write a number such as 1e-4, or .inf for infinity."
        return f"{text} is read as text, not as a number", fix
    if _IS_SUM(text):
        fix = "Nothing is computed: write one number, or a list such as [1, 2]. Put text in quotes."
        return f"{text} is read as text, not as a number", fix
    if _IS_BARE_LIST(text):
        return f"{text} is read as one text, commas and all", "Write {choice: [a, b]}, or put text in quotes."
    if _IS_CALL(text):
        fix = "Write a distribution, such as {uniform: [0, 1]}"
        return f"{text} is read as text, and is not searched", fix
    return None


def _refuse_mistakes(text: str) -> None:
    check_characters(text)
    as_text = f'If it is text, write "{text}".'
    if text == "None":
        raise Unclear("None is Python's word, and is text in YAML", f"Write null. {as_text}")
    if text.lower() == ".nan":
        raise Unclear("NaN cannot be a value, because it equals nothing", "Write null.")
    if tail := _HAS_TAIL(text):
        fix = f"Write just {tail[1]}. A comment starts with a space and #. {as_text}"
        raise Unclear(f"{text} has {tail[2][:2].strip()!r} stuck to its value", fix)
    if _HAS_COMMA(text):
        fix = f"Write decimals with a point (0.001), thousands as 1_000, and lists as [1, 2]. {as_text}"
        raise Unclear(f"{text} has a comma in a number", fix)
    if _HAS_GROUPS(text):
        raise Unclear(f"{text} has a thousands separator", f"Write it as in 10000 or 10_000. {as_text}")
    if _IS_TUPLE(text):
        fix = "Write a list in square brackets, as in [0.9, 0.999]. If it is text, put it in quotes."
        raise Unclear(f"{text} has round brackets, but YAML has no tuples", fix)
    if not text.isascii() and _IS_FLOAT(unicodedata.normalize("NFKC", text)):
        raise Unclear(f"{text} is not written with plain digits", f"Type the number again. {as_text}")
