import random

import pytest

from tune.scoring.objective import Point
from tune.scoring.pareto import beats, layers, spread


@pytest.mark.parametrize("objectives", [2, 3])
def test_each_layer_is_the_front_of_what_is_left(objectives):
    rng = random.Random(0)
    for _ in range(40):
        costs = [tuple(rng.randrange(6) for _ in range(objectives)) for _ in range(30)]
        points = {number: Point(rng.choice([0, 0, 0, 0.5, 2]), own) for number, own in enumerate(costs)}
        left = dict(points)
        for layer in layers(points):
            assert {*layer} == {n for n in left if not any(beats(other, left[n]) for other in left.values())}
            left = {number: point for number, point in left.items() if number not in layer}
        assert not left


def test_a_tie_beats_nothing_and_feasibility_comes_first():
    assert not beats(Point(0, (1, 1)), Point(0, (1, 1))) and beats(Point(0, (1, 0)), Point(0, (1, 1)))
    assert beats(Point(0, (9, 9)), Point(0.1, (0, 0))) and not beats(Point(0, (0, 2)), Point(0, (1, 1)))


def test_a_spread_takes_the_ends_and_then_the_gaps_whatever_the_units():
    points = {number: Point(0, (number, -(10.0**number))) for number in range(9)}
    assert spread(range(9), points, 5) == [0, 8, 4, 2, 6] and spread(range(9), points, 0) == []
