"""The parameter tree as indented lines, each range in words."""

from collections.abc import Iterator

from tune.space.grammar import kind_of
from tune.space.scales import Steps
from tune.space.tree import Choice, Group, Node, Range, Reference
from tune.space.values import MISSING
from tune.space.writing import brief

_MOST_OPTIONS = 12


def outline(root: Node) -> list[str]:
    rows = list(_parts(root, 1) if isinstance(root, Group) else _rows("params", root, 1))
    width = min(max((len(name) for name, _ in rows), default=0), 40)
    return [f"{name:<{width}}  {text}".rstrip() for name, text in rows] or ["  none"]


def _parts(group: Group, depth: int) -> Iterator[tuple[str, str]]:
    for key, part in group.parts.items():
        yield from _rows(str(key), part, depth)


def _rows(name: str, node: Node, depth: int) -> Iterator[tuple[str, str]]:
    name = "  " * depth + name
    if isinstance(node, Reference):
        yield name, node.text
    elif node.is_constant():
        yield name, brief(node.complete())
    elif isinstance(node, Range):
        yield name, _range(node) + _default(node)
    elif isinstance(node, Group):
        yield name, ""
        yield from _parts(node, depth + 1)
    elif isinstance(node, Choice):
        weights = node.axis.weights or ()
        total = sum(weights)
        shares = [f" ({weight / total:.0%})" for weight in weights] or [""] * len(node.options)
        if all(option.is_constant() for option in node.options):
            options = [brief(o.complete()) + shares[i] for i, o in enumerate(node.options[:_MOST_OPTIONS])]
            more = [f"and {len(node.options) - len(options):,} more"] * (len(node.options) > len(options))
            yield name, f"one of {', '.join(options + more)}{_default(node)}"
        else:
            yield name, f"one of {len(node.options)} branches{_default(node)}"
            for index, option in enumerate(node.options):
                yield from _rows(f"branch {index + 1}{shares[index]}", option, depth + 1)


def _range(node: Range) -> str:
    kind = kind_of(node.written) or ""
    a, b = map(brief, node.written[kind])
    if isinstance(node.scale, Steps):
        count = node.size() or 0
        shown = [brief(node.scale.value(step)) for step in sorted({*range(min(count, 3)), count - 1})]
        return ", ".join(shown if count <= 4 else [*shown[:2], "...", shown[-1]]) + f" ({count:,} values)"
    text = {
        "uniform": f"{a} to {b}",
        "loguniform": f"{a} to {b}, log scale",
        "int": f"whole numbers {a} to {b}",
        "logint": f"whole numbers {a} to {b}, log scale",
        "normal": f"normal, mean {a}, standard deviation {b}",
        "lognormal": f"log-normal, median {a}, factor {b}",
    }[kind]
    return (
        f"{text}, rounded to multiples of {brief(node.written['round'])}" if "round" in node.written else text
    )


def _default(node: Range | Choice) -> str:
    return "" if node.default is MISSING else f"; default {brief(node.default)}"
