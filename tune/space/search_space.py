"""The `params` of a space: what can be drawn from it, and where a given set of parameters lies in it."""

import random
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tune.space.axis import Axis, Pick
from tune.space.labels import searched_values
from tune.space.references import resolve_references
from tune.space.tree import Distribution, Node, Range, Reference, searched_in
from tune.space.values import flatten, plain, same


class SearchSpace:
    """The parsed `params`. It draws parameters, and maps given ones back to positions on its axes."""

    def __init__(self, root: Node, written: Any) -> None:
        self.root = root
        self._written = written
        nodes = list(root.walk())
        self.distributions = tuple(node for node in nodes if isinstance(node, Distribution))
        self.axes = tuple(node.axis for node in self.distributions)
        self.has_defaults = root.has_default()
        self._has_references = any(isinstance(node, Reference) for node in nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SearchSpace) and same(self._written, other._written, exactly=True)

    def __repr__(self) -> str:
        return f"SearchSpace({self.to_data()})"

    @cached_property
    def size(self) -> int | None:
        """The number of configurations, or None if a range is continuous."""
        return self.root.size()

    def to_data(self) -> Any:
        return plain(self._written)

    def draw(self, pick: Pick) -> dict[str, Any]:
        """Finished parameters. `pick` is asked only about the axes of the branches that it chooses."""
        return self._finish(self.root.draw(pick))

    def sample(self, rng: random.Random) -> dict[str, Any]:
        return self.draw(lambda axis: axis.at(rng.random()))

    def locate(self, params: Mapping[str, Any]) -> dict[Axis, float] | None:
        """The inverse of `draw`, in its order. None if the parameters lie outside the space."""
        return self.root.locate(params, params)

    def defaults(self) -> dict[str, Any]:
        """Each parameter's default, else the middle of its range or its first choice."""
        return self._finish(self.root.complete())

    def complete(self, partial: Mapping[str, Any]) -> dict[str, Any]:
        return self._finish(self.root.complete(partial))

    def nearest(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The configuration most like these parameters of another space, with defaults for the rest."""
        given = dict(searched_in(self.root, params))
        nodes = {node.axis: node for node in self.distributions}

        def pick(axis: Axis) -> float:
            node = nodes[axis]
            if node not in given:
                return (node.locate(node.complete(), {}) or {}).get(axis, axis.at(0.5))
            return node.scale.position(given[node]) if isinstance(node, Range) else given[node]

        return self.draw(pick)

    def grid(self) -> Iterator[dict[str, Any]]:
        """Every configuration of a finite space, with the last axis changing fastest."""
        if self.size is None:
            raise ValueError("a space with a continuous range has no grid")
        positions: dict[Axis, float] = {}
        while True:
            yield self.draw(lambda axis: positions.setdefault(axis, axis.low))
            # Advance the last axis that can. Later axes are dropped, as a new branch may have others.
            while positions:
                axis, position = positions.popitem()
                if position < axis.high:
                    positions[axis] = position + 1
                    break
            else:
                return

    def searched(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What was searched in these parameters, by dotted path, for display."""
        return searched_values(self.root, params)

    def fixed(self) -> dict[str, Any]:
        """Everything outside any distribution, by dotted path. A reference is given as it is written."""
        return dict(_fixed(self.root))

    def _finish(self, params: Any) -> dict[str, Any]:
        return resolve_references(params) if self._has_references else params


def _fixed(node: Node) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Reference):
        yield node.path, node.text
    elif isinstance(node, Distribution):
        return
    elif node.path and node.is_constant():
        yield from flatten({node.path: node.complete()}).items()
    else:
        for child in node.children():
            yield from _fixed(child)
