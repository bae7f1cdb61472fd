"""A search space as rows of numbers, also where it has branches."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tune.space import SearchSpace, is_number
from tune.space.tree import Choice, Fixed, Node, Range, searched_in

_STEPS = (0.1, 0.2, 0.3)
# How far outside a range an earlier trial is still placed, as a share of it.
_MARGIN = 0.5


class Encoding:
    """A row has a number for each axis: the quantile in a range, or the index of an option.

    It has one also for the axes of branches that it does not take. `features` hides those.
    """

    def __init__(self, space: SearchSpace) -> None:
        self._space, self._nodes = space, space.distributions
        self._columns = {node.axis: column for column, node in enumerate(self._nodes)}
        # For each axis inside a branch: the column of its choice, and the option that it needs.
        self._parents = dict(self._branches(space.root, None))
        self._orders = {node.axis: order for node in self._nodes if (order := _order(node)) is not None}
        self._is_choice = np.array([node.axis.kind == "choice" for node in self._nodes], bool)
        # How many parameters a trial has, on average.
        self.dimensions = max(1.0, self._active(self.random(np.random.default_rng(0), 64)).sum(1).mean())

    def row(self, params: Mapping[str, Any]) -> np.ndarray:
        """Also for parameters from outside the space. An axis that they say nothing of is NaN."""
        row = np.full(len(self._nodes), math.nan)
        for node, value in searched_in(self._space.root, params):
            row[self._columns[node.axis]] = _quantile(node, value) if isinstance(node, Range) else value
        return row

    def params(self, row: np.ndarray) -> dict[str, Any]:
        values = dict(zip(self._columns, row.tolist(), strict=True))
        return self._space.draw(lambda axis: values[axis] if axis.kind == "choice" else axis.at(values[axis]))

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        rows = rng.random((count, len(self._nodes)))
        for column in np.flatnonzero(self._is_choice):
            rows[:, column] = [*map(self._nodes[column].axis.at, rows[:, column])]
        return self._on_steps(rows)

    def around(self, centres: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows near these. Now and then a choice is made anew."""
        rows, fresh = centres[rng.integers(len(centres), size=count)], self.random(rng, count)
        steps = rng.choice(_STEPS, size=(count, 1))
        # Mirrored at the ends, where clipping would pile rows up.
        moved = np.clip(1 - np.abs(1 - np.abs(rows + steps * rng.normal(size=rows.shape))), 0, 1)
        chosen = np.where(rng.random(rows.shape) < steps, fresh, rows)
        return self._on_steps(np.where(np.isnan(rows), fresh, np.where(self._is_choice, chosen, moved)))

    def with_option(self, rows: np.ndarray, choice: Choice, option: int) -> np.ndarray:
        return np.where(np.arange(len(self._nodes)) == self._columns[choice.axis], option, rows)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """What a model sees. An absent parameter lies in the middle, and each option has a column."""
        parts, known = [np.zeros((len(rows), 0))], self._active(rows) & ~np.isnan(rows)
        for node, values, here in zip(self._nodes, rows.T, known.T, strict=True):
            if node.axis in self._orders:
                values = self._orders[node.axis][np.nan_to_num(values).astype(int)]
            elif isinstance(node, Choice):
                taken = np.equal.outer(values, np.arange(len(node.options)))
                parts.append(np.where(here[:, None], taken, 1 / len(node.options)) * math.sqrt(0.5))
                continue
            parts.append(np.where(here, values, 0.5)[:, None])
        return np.hstack(parts)

    def _active(self, rows: np.ndarray) -> np.ndarray:
        active = np.ones(rows.shape, bool)
        for column, (parent, option) in self._parents.items():  # parents come first
            active[:, column] = active[:, parent] & (rows[:, parent] == option)
        return active

    def _on_steps(self, rows: np.ndarray) -> np.ndarray:
        """Moves each whole number to its own quantile, so that the model sees what would be trained."""
        for column, axis in enumerate(self._columns):
            if axis.kind == "int" and axis.high - axis.low < 100:
                rows[:, column] = [axis.quantile(axis.at(value)) for value in rows[:, column].tolist()]
        return rows

    def _branches(self, node: Node, parent: tuple[int, int] | None) -> Iterator[tuple[int, tuple[int, int]]]:
        if parent and isinstance(node, Range | Choice):
            yield self._columns[node.axis], parent
        for index, child in enumerate(node.children()):
            inner = (self._columns[node.axis], index) if isinstance(node, Choice) else parent
            yield from self._branches(child, inner)


def _order(node: Node) -> np.ndarray | None:
    """For a choice among numbers, where each lies from 0 to 1."""
    if not isinstance(node, Choice) or not all(
        isinstance(o, Fixed) and is_number(o.value) for o in node.options
    ):
        return None
    values = [float(option.complete()) for option in node.options]
    return np.argsort(np.argsort(values)) / max(1, len(values) - 1)


def _quantile(node: Range, value: float) -> float:
    axis, position = node.axis, node.scale.position(value)
    if axis.low == axis.high:
        return 0.5
    if axis.log and position <= 0:
        return -_MARGIN
    return min(max(axis.quantile(position), -_MARGIN), 1 + _MARGIN)
