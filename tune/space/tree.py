"""The parameter tree. Every node can draw a value, find a value's place, and complete a partial value."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tune.space.axis import Axis, Pick
from tune.space.diagnostics import Keys
from tune.space.scales import Scale
from tune.space.values import MISSING, is_number, look_up, plain, same, step_into
from tune.space.writing import inline

REFERENCE = re.compile(r"\$\{params\.([^${}]+)\}")

Positions = dict[Axis, float]


@dataclass(frozen=True, eq=False)
class Node:
    """One part of `params`: a fixed value, a reference, a group or a distribution."""

    keys: Keys  # where it is written in the space file
    path: str  # where its value goes in params

    def draw(self, pick: Pick) -> Any:
        raise NotImplementedError

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        """The positions that draw this value, which is part of `params`."""
        raise NotImplementedError

    def complete(self, given: Any = MISSING) -> Any:
        """What is given, with defaults for the rest."""
        return self.draw(lambda axis: axis.low) if given is MISSING else plain(given)

    def distance(self, given: Any) -> float:
        """How badly a partial value fits this node.

        Under 1 if it fits, more for each part that is out of range, and infinite for another shape.
        """
        raise NotImplementedError

    def children(self) -> list["Node"]:
        return []

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def is_constant(self) -> bool:
        return all(isinstance(node, Fixed | Group) for node in self.walk())

    def has_default(self) -> bool:
        return any(isinstance(node, Distribution) and node.default is not MISSING for node in self.walk())

    def size(self) -> int | None:
        sizes = [child.size() for child in self.children()]
        return None if None in sizes else math.prod(filter(None, sizes))


@dataclass(frozen=True, eq=False)
class Fixed(Node):
    """A value that is the same in every trial."""

    value: Any

    def draw(self, pick: Pick) -> Any:
        return plain(self.value)

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        return {} if same(value, self.value) else None

    def distance(self, given: Any) -> float:
        if same(given, self.value):
            return 0 if same(given, self.value, exactly=True) else 1e-6
        # Text names a branch, as in `type: SGD`. Other values only set it up.
        return math.inf if isinstance(self.value, str) else 2

    def complete(self, given: Any = MISSING) -> Any:
        return plain(self.value if given is MISSING or same(given, self.value) else given)


@dataclass(frozen=True, eq=False)
class Reference(Node):
    """Text with `${params.x}` in it. It stands for itself until the other values are drawn."""

    text: str

    def draw(self, pick: Pick) -> Any:
        return self

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        if any(look_up(params, path) is MISSING for path in REFERENCE.findall(self.text)):
            return None
        return {} if same(value, self.resolve(lambda path: look_up(params, path))) else None

    def distance(self, given: Any) -> float:
        return 1e-6

    def resolve(self, find: Callable[[str], Any]) -> Any:
        if whole := REFERENCE.fullmatch(self.text):
            return find(whole[1])
        return REFERENCE.sub(lambda match: as_text(find(match[1])), self.text)


@dataclass(frozen=True, eq=False)
class Group(Node):
    """A mapping or a list, whose parts are drawn one by one."""

    parts: dict[Any, Node]
    is_list: bool

    def children(self) -> list[Node]:
        return list(self.parts.values())

    def draw(self, pick: Pick) -> Any:
        return self._assemble({key: part.draw(pick) for key, part in self.parts.items()})

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        given = self.split(value)
        if given is None or given.keys() != self.parts.keys():
            return None
        positions: Positions = {}
        for key, part in self.parts.items():
            if (found := part.locate(given[key], params)) is None:
                return None
            positions.update(found)
        return positions

    def complete(self, given: Any = MISSING) -> Any:
        if (known := {} if given is MISSING else self.split(given)) is None:
            return plain(given)
        filled = {key: part.complete(known.get(key, MISSING)) for key, part in self.parts.items()}
        return self._assemble(filled | {key: plain(known[key]) for key in known if key not in filled})

    def distance(self, given: Any) -> float:
        if (known := self.split(given)) is None:
            return math.inf
        return sum(self.parts[key].distance(known[key]) if key in self.parts else 4 for key in known)

    def split(self, value: Any) -> dict[Any, Any] | None:
        """A value's parts, under the same keys as this group's. None if it has another shape."""
        if self.is_list:
            fits = isinstance(value, list | tuple) and len(value) == len(self.parts)
            return dict(enumerate(value)) if fits else None
        return dict(value) if isinstance(value, Mapping) else None

    def step_into(self, path: str) -> tuple[Node, str] | None:
        """The part that a dotted path starts with, and the rest of the path."""
        step = step_into(self.children() if self.is_list else self.parts, path)
        return step and (self.parts[step[0]], step[1])

    def _assemble(self, values: dict[Any, Any]) -> Any:
        return list(values.values()) if self.is_list else values


@dataclass(frozen=True, eq=False)
class Distribution(Node):
    """A searched value, with the axis that a sampler sees."""

    axis: Axis
    written: dict[str, Any]  # the mapping in the space file

    @property
    def default(self) -> Any:
        return self.written.get("default", MISSING)


@dataclass(frozen=True, eq=False)
class Range(Distribution):
    """A numeric distribution. Its scale turns a position on the axis into a value."""

    scale: Scale

    def draw(self, pick: Pick) -> Any:
        return self.scale.value(self.axis.nearest(pick(self.axis)))

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        if not is_number(value):
            return None
        position = self.axis.nearest(self.scale.position(value))
        drawn = self.scale.value(position)
        fits = math.isclose(drawn, value, rel_tol=1e-9) if isinstance(drawn, float) else drawn == value
        return {self.axis: position} if fits else None

    def complete(self, given: Any = MISSING) -> Any:
        middle = self.draw(_middle)
        value = self.default if given is MISSING else given
        if value is MISSING:
            return middle
        return type(middle)(value) if is_number(value) and type(middle)(value) == value else plain(value)

    def distance(self, given: Any) -> float:
        return 0 if self.locate(given, {}) else 1 if is_number(given) else math.inf

    def size(self) -> int | None:
        return None if self.axis.kind == "float" else int(self.axis.high - self.axis.low) + 1


@dataclass(frozen=True, eq=False)
class Choice(Distribution):
    """A choice among options, each of which may have parameters of its own."""

    options: tuple[Node, ...]

    def children(self) -> list[Node]:
        return list(self.options)

    def is_of_numbers(self) -> bool:
        return all(option.is_constant() and is_number(option.complete()) for option in self.options)

    def draw(self, pick: Pick) -> Any:
        return self.options[int(self.axis.nearest(pick(self.axis)))].draw(pick)

    def locate(self, value: Any, params: Mapping[str, Any]) -> Positions | None:
        matches = []
        for index, option in enumerate(self.options):
            if (found := option.locate(value, params)) is not None:
                matches.append({self.axis: index, **found})
                # Between 1 and 1.0, the option of the value's own type wins.
                if same(option.draw(found.__getitem__), value, exactly=True):
                    return matches[-1]
        return matches[0] if matches else None

    def complete(self, given: Any = MISSING) -> Any:
        value = self.default if given is MISSING else given
        if value is MISSING:
            return self.options[0].complete()
        if named := self.named(value):
            return named.complete()
        option = self.nearest(value)
        return option.complete(value) if option else plain(value)

    def distance(self, given: Any) -> float:
        return 0 if self.named(given) else min(option.distance(given) for option in self.options)

    def nearest(self, given: Any) -> Node | None:
        """The option that a partial value fits best. A whole fit wins a tie, then the default's option."""
        distances = [option.distance(given) for option in self.options]
        if (least := min(distances)) == math.inf:
            return None
        best = [option for option, distance in zip(self.options, distances, strict=True) if distance == least]
        if len(best) > 1:
            best = [option for option in best if option.locate(given, {}) is not None] or best
        if len(best) > 1 and self.default is not MISSING and given is not self.default:
            usual = self.named(self.default) or self.nearest(self.default)
            return usual if usual in best else best[0]
        return best[0]

    def named(self, name: Any) -> Node | None:
        """The branch that a name selects, as `AdamW` selects `{type: AdamW, ...}`."""
        if not isinstance(name, str) or any(isinstance(o, Fixed) and o.value == name for o in self.options):
            return None
        for option in self.options:
            parts = option.children() if isinstance(option, Group) and not option.is_list else []
            if any(isinstance(part, Fixed) and part.value == name for part in parts):
                return option
        return None

    def size(self) -> int | None:
        sizes = [option.size() for option in self.options]
        return None if None in sizes else sum(filter(None, sizes))


def searched_in(node: Node, value: Any) -> Iterator[tuple[Distribution, float]]:
    """Each range's value and each choice's index. Unlike `locate`, it also takes what is outside a range."""
    if isinstance(node, Range) and is_number(value):
        yield node, value
    elif isinstance(node, Choice) and (option := node.nearest(value)):
        if not option.is_constant() or option.distance(value) < 1:
            yield node, node.options.index(option)
            yield from searched_in(option, value)
    elif isinstance(node, Group):
        for key, part in (node.split(value) or {}).items():
            if key in node.parts:
                yield from searched_in(node.parts[key], part)


def has_lost_option(node: Node, value: Any) -> bool:
    """Whether these parameters, from another space, take an option that a choice here does not have."""
    if isinstance(node, Choice):
        option = node.nearest(value)
        return option is None or has_lost_option(option, value)
    if not isinstance(node, Group):
        return False
    given = node.split(value) or {}
    return any(has_lost_option(part, given[key]) for key, part in node.parts.items() if key in given)


def as_text(value: Any) -> str:
    """A value as it reads inside a longer text."""
    return str(value) if isinstance(value, str) or is_number(value) else inline(value)


def _middle(axis: Axis) -> float:
    middle = math.sqrt(axis.low) * math.sqrt(axis.high) if axis.log else axis.low / 2 + axis.high / 2
    return float(f"{middle:.12g}") if axis.kind == "float" else math.ceil(middle - 0.5)
