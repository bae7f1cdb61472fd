"""The expressions of `require`. They borrow Python's syntax, but are interpreted here and never run."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from tune.space.scalars import Unclear
from tune.space.scales import exact
from tune.space.values import MISSING, is_number, look_up, same
from tune.space.writing import brief

_LONGEST, _DEEPEST, _LARGEST_POWER = 1000, 50, 2000
# Text, a number, a reference, or a dotted path.
_TOKEN = re.compile(
    r"""'[^'\\]*'|"[^"\\]*"|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"""
    r"|\$\{params\.(?P<reference>[^${}]+)\}|(?P<path>[^\W\d]\w*(?:\.\w+)*)"
)
_WORDS = ("and", "or", "not", "in")
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_FORMS = (
    "A rule compares parameters, as in: width % heads == 0. It may use + - * / // % **, == != < <= > >=, "
    "in, and, or, not, min, max, sum, abs and len."
)


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    size = max(base.numerator.bit_length(), base.denominator.bit_length())
    if exponent.denominator == 1 and size * abs(exponent) < _LARGEST_POWER:
        return Fraction(base ** int(exponent))
    return exact(math.pow(base, exponent))


def _is_in(item: Any, whole: Any) -> bool:
    if isinstance(item, str) and isinstance(whole, str):
        return item in whole
    return any(same(item, part) for part in _items(whole))


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_ORDERS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: same,
    ast.NotEq: lambda left, right: not same(left, right),
    ast.In: _is_in,
    ast.NotIn: lambda item, whole: not _is_in(item, whole),
}
_FUNCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "min": lambda items: min(map(_number, items)),
    "max": lambda items: max(map(_number, items)),
    "sum": lambda items: sum(map(_number, items)),
    "len": len,
}
_ALLOWED = (
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.List, ast.Tuple),
    *(ast.Name, ast.Constant, ast.Load, ast.And, ast.Or, ast.Not, ast.USub, ast.UAdd),
    *(*_ARITHMETIC, *_ORDERS, *_COMPARISONS),
)


class _Absent(Exception):
    """A parameter lies in a branch that the configuration has not taken."""


class Expression:
    """One rule. Numbers are the decimals that were written, so 0.1 + 0.2 == 0.3 holds.

    Raises:
        Unclear: The text is no rule.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.paths: list[str] = []
        if len(text) > _LONGEST:
            raise Unclear(
                f"this is past the limit of {_LONGEST:,} characters", "Split it into several rules."
            )
        source = _TOKEN.sub(self._stand_in, text)
        try:
            if "#" in _TOKEN.sub("", text):
                raise SyntaxError
            with warnings.catch_warnings(action="ignore"):
                self._root = ast.parse(source.replace("\n", " ").strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            hint = "To compare, write ==. " if re.search(r"(?<![<>=!])=(?!=)", text) else ""
            raise Unclear(f"{brief(text)} cannot be read", hint + _FORMS) from None
        self._check(self._root, depth=0)

    def holds(self, params: Mapping[str, Any]) -> bool:
        """A rule that depends on an absent parameter holds. One that divides by zero does not.

        Raises:
            Unclear: A value is of the wrong kind.
        """
        try:
            return _truth(self._value(self._root, params))
        except _Absent:
            return True
        except (ArithmeticError, ValueError):
            return False

    def _stand_in(self, token: re.Match[str]) -> str:
        """A plain name for each path, which may hold dots, digits and Python's keywords."""
        path = token["reference"] or token["path"]
        is_call = token.string[token.end() :].lstrip().startswith("(")
        if path is None or (token["path"] and (path in _WORDS or is_call)):
            return token[0]
        if token["path"] and path in _CONSTANTS:
            return f" {_CONSTANTS[path]} "
        self.paths.append(path)
        return f" _{len(self.paths) - 1} "

    def _check(self, node: ast.AST, depth: int) -> None:
        parts = [*ast.iter_child_nodes(node)]
        known = isinstance(node, _ALLOWED) and depth < _DEEPEST
        if isinstance(node, ast.Call):
            name = node.func.id if isinstance(node.func, ast.Name) else None
            known = name in (*_FUNCTIONS, "abs") and bool(node.args)
            parts.remove(node.func)
        elif isinstance(node, ast.Name):
            known = bool(re.fullmatch(r"_\d+", node.id))
        elif isinstance(node, ast.Constant):
            known = isinstance(node.value, str | bool | None) or is_number(node.value)
        if not known:
            raise Unclear(f"{brief(self.text)} uses something that a rule cannot", _FORMS)
        for part in parts:
            self._check(part, depth + 1)

    def _value(self, node: ast.AST, params: Mapping[str, Any]) -> Any:
        def value(part: ast.AST) -> Any:
            return self._value(part, params)

        match node:
            case ast.Constant(constant):
                return _exactly(constant)
            case ast.Name(name):
                if (found := look_up(params, self.paths[int(name[1:])])) is MISSING:
                    raise _Absent
                return _exactly(found)
            case ast.List(items) | ast.Tuple(items):
                return [*map(value, items)]
            case ast.UnaryOp(ast.Not(), operand):
                return not _truth(value(operand))
            case ast.UnaryOp(sign, operand):
                return _number(value(operand)) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, operation, right):
                return _ARITHMETIC[type(operation)](_number(value(left)), _number(value(right)))
            case ast.BoolOp(operation, parts):
                return self._decide(parts, params, deciding=isinstance(operation, ast.Or))
            case ast.Compare(first, operations, others):
                sides = [value(first), *map(value, others)]
                return all(map(_compare, operations, sides, sides[1:]))
            case ast.Subscript(whole, index):
                return _item(value(whole), value(index))
            case ast.Call(ast.Name("abs"), arguments):
                return abs(_number(value(arguments[0]) if len(arguments) == 1 else [*map(value, arguments)]))
            case ast.Call(ast.Name(name), arguments):
                given = [*map(value, arguments)]
                return _FUNCTIONS[name](_items(given[0]) if len(given) == 1 else given)
        raise AssertionError(node)

    def _decide(self, parts: list[ast.expr], params: Mapping[str, Any], deciding: bool) -> bool:
        """`and` and `or`. An absent parameter leaves the result open only if no other part decides it."""
        absent = False
        for part in parts:
            try:
                if _truth(self._value(part, params)) == deciding:
                    return deciding
            except _Absent:
                absent = True
        if absent:
            raise _Absent
        return not deciding


def _exactly(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_exactly, value)]
    if isinstance(value, dict):
        return {key: _exactly(item) for key, item in value.items()}
    return exact(value) if isinstance(value, float) and is_number(value) else value


def _compare(operation: ast.cmpop, left: Any, right: Any) -> bool:
    if type(operation) in _ORDERS:
        return _ORDERS[type(operation)](_number(left), _number(right))
    return _COMPARISONS[type(operation)](left, right)


def _item(whole: Any, index: Any) -> Any:
    try:
        return whole[index] if isinstance(whole, dict) else _items(whole)[int(_number(index))]
    except (LookupError, TypeError):
        raise _Absent from None


def _number(value: Any) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, int | Fraction):
        raise _wrong_kind(value, "a number", "Rule that case out first, as in: decay == null or decay < 0.1")
    return Fraction(value)


def _items(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise _wrong_kind(value, "a list", "Write, for example: kind in ['a', 'b']")
    return value


def _truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong_kind(value, "true or false", "Write a comparison, as in: width % heads == 0")
    return value


def _wrong_kind(value: Any, wanted: str, fix: str) -> Unclear:
    shown = "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else None
    shown = f"{float(value):g}" if isinstance(value, Fraction) else shown or brief(value)
    return Unclear(f"expected {wanted}, got {shown}", fix)
