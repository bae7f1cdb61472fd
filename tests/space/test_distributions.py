import math
import statistics
from collections import Counter

import pytest


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("{int: [1, 3]}", [1, 2, 3]),
        ("{int: [2, 11], step: 4}", [2, 6, 10]),
        ("{logint: [1, 4]}", [1, 2, 3, 4]),
        ("{uniform: [0, 0.5], step: 0.1}", [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        ("{uniform: [0.1, 0.7], round: 0.3}", [0.0, 0.3, 0.6]),
        ("{loguniform: [8, 32], round: 8}", [8, 16, 24, 32]),
        ("{choice: [[64, 64], [128], null]}", [[64, 64], [128], None]),
        ("{choice: [1, true, '1', 1.0]}", [1, True, "1", 1.0]),
        ("[0.9, {choice: [1, 2]}]", [[0.9, 1], [0.9, 2]]),
        ("{literal: {choice: [1, 2]}}", [{"choice": [1, 2]}]),
        ("{type: Clamp, min: 0, max: 1}", [{"type": "Clamp", "min": 0, "max": 1}]),
        ("{init: [0, 1]}", [{"init": [0, 1]}]),
    ],
)
def test_exactly_these_values_are_drawn_with_these_types(here, value, expected):
    assert set(map(repr, here.draws(value))) == set(map(repr, expected))


def test_a_log_range_gives_each_decade_the_same_share(here):
    decades = Counter(math.floor(math.log10(x)) for x in here.draws("{loguniform: [1e-4, 1]}", 2000))
    assert decades == pytest.approx(dict.fromkeys(range(-4, 0), 500), rel=0.15)


def test_weights_set_the_shares(here):
    assert Counter(here.draws("{choice: [a, b], weights: [3, 1]}", 2000))["a"] == pytest.approx(1500, abs=60)


def test_normals_have_their_centre_and_spread(here):
    normal = here.draws("{normal: [5, 2]}", 2000)
    assert (statistics.mean(normal), statistics.stdev(normal)) == pytest.approx((5, 2), abs=0.15)
    logs = [math.log10(x) for x in here.draws("{lognormal: [1e-3, 10]}", 2000)]
    assert (statistics.mean(logs), statistics.stdev(logs)) == pytest.approx((-3, 1), abs=0.08)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("{loguniform: [0, 0.1]}", "To include zero, write: {choice: [0, {loguniform: [1e-6, 0.1]}]}"),
        ("{loguniform: [-5, -1]}", "not exponents"),
        ("{uniform: [1, 0]}", "Write {uniform: [0, 1]}"),
        ("{uniform: [1, 1]}", "write just 1"),
        ("{uniform: [0, .inf]}", "finite"),
        ("{uniform: [true, 2]}", "two finite numbers"),
        ("{uniform: ['0', 1]}", "no quotes"),
        ("{int: [0.5, 2]}", "{uniform: [0.5, 2]}"),
        ("{int: [1, 9], step: 0.5}", "whole number"),
        ("{int: [1, 1e30]}", "limit"),
        ("{uniform: [0, 1], step: 0}", "above 0"),
        ("{uniform: [0, 1], stpe: 0.1}", "Did you mean step?"),
        ("{uniform: [1, 9], log: true}", "{loguniform: [1, 9]}"),
        ("{uniform: [0, 1], default: high}", "must be a number"),
        ("{loguniform: [1, 9], step: 2}", "round: 2"),
        ("{uniform: [0, 1], choice: [1]}", "Keep one"),
        ("{normal: [0, 0]}", "above 0"),
        ("{lognormal: [0.1, 0.5]}", "factor above 1"),
        ("{choice: []}", "{choice: [relu, gelu]}"),
        ("{choice: [a, b], weights: [1]}", "one for each option"),
        ("{choice: [a, b], weights: [1, 0]}", "above 0"),
        ("{loguniforn: [1e-4, 1]}", "Did you mean loguniform?"),
        ("{log_uniform: [1e-4, 1], default: 0.1}", "Did you mean loguniform?"),
        ("{chioce: [a, b], weights: [1, 2]}", "Did you mean choice?"),
        ("{values: [1, 2]}", "Write {choice: [1, 2]}"),
        ("{min: 0, max: 1}", "{uniform: [0, 1]}"),
        ("{type: float, low: 0.1, high: 1, log: true}", "{uniform: [0.1, 1]}"),
    ],
)
def test_a_wrong_distribution_says_what_to_write(here, value, advice):
    message = here.error(f"params:\n  x: {value}")
    assert message.startswith("s.yaml:7: params.x") and advice in message


def test_an_error_in_a_branch_has_the_branchs_line_and_the_path_of_an_override(here):
    message = here.error("""
        params:
          optimizer:
            choice:
              - {type: SGD, lr: 0.1}
              - {type: Adam, lr: {loguniform: [0, 0.1]}}
    """)
    assert message.startswith(
        "s.yaml:10: params.optimizer.lr: a log range must start above 0, got [0, 0.1]\n"
    )
