"""Compares results on several objectives: which are on the front, and which of those spread it best."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import le

from tune.scoring.objective import Point


def beats(first: Point, second: Point) -> bool:
    """Whether it is nearer to the constraints, or else better on some objective and worse on none."""
    if first.violation != second.violation:
        return first.violation < second.violation
    return first.costs != second.costs and all(map(le, first.costs, second.costs))


def layers(points: Mapping[int, Point]) -> list[list[int]]:
    """The numbers on the front, then those on the front of the rest, and so on. Each layer is sorted."""
    found: list[list[int]] = []
    for number in sorted(points, key=lambda number: (points[number], number)):
        point = points[number]
        # Whatever one layer beats, the layers before it beat too.
        depth = bisect_left(
            found, True, key=lambda layer: not any(beats(points[other], point) for other in reversed(layer))
        )
        if depth == len(found):
            found.append([])
        found[depth].append(number)
    return found


def front_of(points: Mapping[int, Point]) -> list[int]:
    return next(iter(layers(points)), [])


def spread(layer: Sequence[int], points: Mapping[int, Point], count: int) -> list[int]:
    """Up to `count` of a sorted layer: its first, and then each time the farthest from those taken.

    Distances are measured in ranks among all `points`, so that neither units nor outliers matter.
    """
    if len(layer) <= count:
        return [*layer]
    columns = [sorted(column) for column in zip(*(point.costs for point in points.values()), strict=True)]
    places = {number: [*map(bisect_left, columns, points[number].costs)] for number in layer}
    distances, taken = dict.fromkeys(layer, math.inf), list[int]()
    while len(taken) < count:
        taken.append(farthest := max(distances, key=distances.__getitem__))
        del distances[farthest]
        for number, distance in distances.items():
            distances[number] = min(distance, math.dist(places[number], places[farthest]))
    return taken
