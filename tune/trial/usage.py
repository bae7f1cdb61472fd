"""Reads from the source which variables can affect training, and which are only shown.

A counter that is only printed need not be in a checkpoint. Any use that is not plainly output counts.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_OUTPUT = re.compile(
    r"(\w*_)?(print|log)(_\w+)?|debug|info|warn|warning|error|write\w*|dump|copy(file|tree|2)|save\w*|plot"
    r"|add_(scalars?|text|images?|histogram)|set_(description|postfix)\w*"
)
_ADDS_TO_A_COLLECTION = ("append", "extend", "add", "insert")
_WITHOUT_EFFECT = re.compile(
    r"min|max|len|sum|abs|round|int|float|str|dict|list|tuple|format|item|mean|time|perf_counter|monotonic"
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True)
class Usage:
    """How a piece of source uses its variables."""

    # Names, also dotted ones, whose values can reach the weights, the metric or the length of the run.
    steering: frozenset[str] = frozenset()
    # Those that do so through a condition, and so may have no effect for many epochs.
    deciding: frozenset[str] = frozenset()


@lru_cache(256)
def loop_usage(source: str, line: int, metric: str) -> Usage:
    """For the values that variables have between two rounds of the loop around `line`."""
    around = [node for node in ast.walk(_parse(source)) if _spans(node, line)]
    function = next((node for node in reversed(around) if isinstance(node, ast.FunctionDef)), None)
    if function is None:
        return Usage()
    inside = around[around.index(function) + 1 :] or [function]
    loop = next((node for node in inside if isinstance(node, ast.For | ast.While)), inside[-1])
    helpers = [node for node in ast.walk(function) if isinstance(node, _FUNCTIONS) and node is not function]
    flow = _Flow(metric)
    flow.follow([loop], guard=None)
    flow.follow_functions(helpers)
    return flow.usage(without=_overwritten(loop))


@lru_cache(256)
def module_usage(source: str, metric: str) -> Usage:
    """For a module's variables, over all of its functions."""
    flow = _Flow(metric)
    flow.follow_functions(node for node in ast.walk(_parse(source)) if isinstance(node, _FUNCTIONS))
    return flow.usage(without=set())


@lru_cache(32)
def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # the file was edited after it was imported
        return ast.Module([], [])


def _spans(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)


class _Flow:
    """A graph from each name to those that it is computed from. A condition is a node of its own."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._inputs: dict[object, set[object]] = defaultdict(set)
        self._effects: set[object] = set()

    def follow_functions(
        self, functions: Iterable[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]
    ) -> None:
        for function in functions:
            if isinstance(function, ast.Lambda):
                self._effects |= _reads(function.body)
            else:
                self.follow(function.body, guard=None)

    def follow(self, statements: Iterable[ast.AST], guard: object) -> None:
        for node in statements:
            if isinstance(node, ast.If | ast.While):
                self._inputs[node.test] |= {guard, *_reads(node.test)}
                self._effects |= _passed_on(node.test)
                self.follow(node.body + node.orelse, node.test)
            elif isinstance(node, ast.For):
                self._effects |= {guard, *_reads(node.iter)}
                self.follow(node.body + node.orelse, guard)
            elif isinstance(node, ast.With):
                self._effects |= _reads(*node.items)
                self.follow(node.body, guard)
            elif isinstance(node, ast.Try):
                handled = [statement for handler in node.handlers for statement in handler.body]
                self.follow(node.body + handled + node.orelse + node.finalbody, guard)
            elif not isinstance(
                node, (ast.Raise, ast.Assert, ast.Pass, ast.Global, ast.Nonlocal, *_FUNCTIONS)
            ):
                self._follow_simple(node, guard)

    def _follow_simple(self, node: ast.AST, guard: object) -> None:
        call = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and (names := _assigned(node)):
            for name in names:
                self._inputs[name] |= {guard, *_reads(node)}
            self._effects |= _passed_on(node)
        elif call and _OUTPUT.fullmatch(_callee(call)):
            return
        elif call and _callee(call) in _ADDS_TO_A_COLLECTION and (receiver := _receiver(call)):
            self._inputs[receiver] |= {guard, *_reads(*call.args)}
            self._effects |= _passed_on(*call.args)
        elif (
            call and _callee(call) == "report" and call.args and isinstance(values := call.args[0], ast.Dict)
        ):
            for key, value in zip(values.keys, values.values, strict=True):
                if not isinstance(key, ast.Constant) or key.value == self._metric:
                    self._effects |= {guard, *_reads(value)}
        else:
            self._effects |= {guard, *_reads(node)}

    def usage(self, without: set[str]) -> Usage:
        reached = [*self._effects]
        for node in reached:
            reached += self._inputs.get(node, set()).difference(reached)
        deciding = {name for node in reached if isinstance(node, ast.expr) for name in _tested(node)}
        return Usage(frozenset(n for n in reached if isinstance(n, str)) - without, frozenset(deciding))


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _reads(*nodes: ast.AST) -> set[str]:
    loaded = (part for node in nodes for part in ast.walk(node) if isinstance(_context(part), ast.Load))
    return {name for part in loaded if (name := _dotted(part))}


def _context(node: ast.AST) -> ast.AST | None:
    return getattr(node, "ctx", None)


def _passed_on(*nodes: ast.AST) -> set[str]:
    """The names that go into calls, which may do anything with them."""
    calls = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call))
    return _reads(*(call for call in calls if not _WITHOUT_EFFECT.fullmatch(_callee(call))))


def _tested(node: ast.AST) -> Iterator[str]:
    """The whole dotted names in a condition. For a method that is called, its object."""
    if isinstance(node, ast.Call):
        parts = [node.func.value if isinstance(node.func, ast.Attribute) else node.func, *node.args]
    elif name := _dotted(node):
        yield name
        return
    else:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    for part in parts:
        yield from _tested(part)


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _receiver(call: ast.Call) -> str | None:
    owner = getattr(call.func, "value", None)
    while isinstance(owner, ast.Subscript):
        owner = owner.value
    return owner.id if isinstance(owner, ast.Name) else None


def _assigned(node: ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For) -> list[str]:
    """The plain names that a statement sets. Empty if it also sets an item or an attribute."""
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = [part for target in targets for part in ast.walk(target)]
    if any(isinstance(part, ast.Subscript | ast.Attribute) for part in parts):
        return []
    return [part.id for part in parts if isinstance(part, ast.Name)]


def _overwritten(loop: ast.AST) -> set[str]:
    """The names that each round sets before it reads them."""
    read: set[str] = set()
    overwritten: set[str] = set()

    def walk(statements: Sequence[ast.AST]) -> None:
        for node in statements:
            if isinstance(node, ast.For | ast.Assign):
                read.update(_reads(node.iter if isinstance(node, ast.For) else node))
                overwritten.update(set(_assigned(node)) - read)
            elif isinstance(node, ast.With):
                read.update(_reads(*node.items))
            else:
                read.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
            if isinstance(node, ast.For | ast.With):
                walk(node.body)

    walk([loop])
    return overwritten
