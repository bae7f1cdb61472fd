import random

import pytest

from tune.space import flatten

BRANCHES = """
    params:
      batch_size: 64
      betas: [0.9, {choice: [0.99, 0.999]}]
      optimizer:
        choice:
          - {type: SGD, lr: {loguniform: [0.1, 1], default: 0.5}, momentum: 0.9}
          - {type: AdamW, lr: {loguniform: [1e-5, 1e-3]}}
"""


def test_each_branch_keeps_its_own_range_and_its_own_parameters(here):
    params, rng = here.load(BRANCHES).params, random.Random(0)
    drawn = [params.sample(rng)["optimizer"] for _ in range(100)]
    assert {(o["type"], o["lr"] >= 0.1, "momentum" in o) for o in drawn} == {
        ("SGD", True, True),
        ("AdamW", False, False),
    }
    assert [axis.key for axis in params.axes] == [
        "betas.1",
        "optimizer",
        "optimizer[0].lr",
        "optimizer[1].lr",
    ]


def test_only_the_chosen_branch_is_asked_about(here):
    asked = []
    here.load(BRANCHES).params.draw(lambda axis: asked.append(axis.key) or axis.high)
    assert asked == ["betas.1", "optimizer", "optimizer[1].lr"]


def test_a_trial_cannot_change_the_next_trials_values(here):
    params = here.load("params: {a: [1], b: {literal: {c: [1]}}}").params
    first = params.sample(random.Random(0))
    first["a"].append(2)
    first["b"]["c"].append(2)
    assert params.sample(random.Random(0)) == {"a": [1], "b": {"c": [1]}}


@pytest.mark.parametrize(
    ("value", "default"),
    [
        ("{uniform: [0, 0.6]}", 0.3),
        ("{loguniform: [1e-4, 1e-2]}", 1e-3),
        ("{logint: [32, 512]}", 128),
        ("{int: [1, 3]}", 2),
        ("{uniform: [0, 0.4], step: 0.1}", 0.2),
        ("{normal: [3, 1]}", 3.0),
        ("{lognormal: [0.01, 2]}", 0.01),
        ("{choice: [b, a]}", "b"),
        ("{uniform: [0, 1], default: 0}", 0.0),
        ("{int: [1, 3], default: 7}", 7),
        ("{choice: [1, null], default: null}", None),
        ("{choice: [0, {loguniform: [1e-3, 1]}], default: 0.01}", 0.01),
        ("{choice: [{type: a}, {type: b, n: {int: [1, 3]}}], default: b}", {"type": "b", "n": 2}),
        ("{choice: [{type: a, n: 1}, {type: b, n: 2}], default: {type: b}}", {"type": "b", "n": 2}),
    ],
)
def test_the_baseline_takes_the_default_else_the_middle(here, value, default):
    params = here.load(f"params: {{x: {value}}}").params
    assert repr(params.defaults()["x"]) == repr(default)
    assert params.has_defaults == ("default" in value)


@pytest.mark.parametrize(
    "change",
    [
        {"batch_size": 32},
        {"extra": 1},
        {"betas": [0.9]},
        {"optimizer": None},
        {"optimizer": {"type": "AdamW", "lr": 0.5}},
        {"optimizer": {"type": "SGD", "lr": True, "momentum": 0.9}},
    ],
)
def test_parameters_outside_the_space_have_no_position_but_can_be_shown(here, change):
    params = here.load(BRANCHES).params
    assert params.locate(params.defaults()) is not None
    assert params.locate(params.defaults() | change) is None
    assert params.searched(params.defaults() | change)


def test_a_grid_lists_each_configuration_of_each_branch_once(here):
    params = here.load("params: {a: {choice: [x, {n: {int: [1, 2]}}]}, b: {int: [0, 5], step: 5}}").params
    expected = [{"a": a, "b": b} for a in ("x", {"n": 1}, {"n": 2}) for b in (0, 5)]
    assert (list(params.grid()), params.size) == (expected, 6)
    assert here.load(BRANCHES).params.size is None


def test_a_grid_is_lazy(here):
    assert next(here.load("params: {a: {int: [1, 1e15]}}").params.grid()) == {"a": 1}


def test_searched_and_fixed_values_are_told_apart(here):
    params = here.load(BRANCHES).params
    assert params.searched(params.defaults()) == {
        "betas.1": 0.99,
        "optimizer.type": "SGD",
        "optimizer.lr": 0.5,
    }
    assert params.fixed() == {"batch_size": 64, "betas.0": 0.9}


def test_flatten_keeps_lists_and_empty_mappings_whole():
    assert flatten({"a": {"b": [1, {"c": 2}], "d": {}}}) == {"a.b": [1, {"c": 2}], "a.d": {}}


def test_first_trials_are_completed_in_the_branch_that_they_name(here):
    space = here.load(BRANCHES, "first_trials=[{optimizer.type: AdamW}, {optimizer: {lr: 0.2}}]")
    assert [trial["optimizer"] for trial in space.first_trials] == [
        {"type": "AdamW", "lr": 1e-4},
        {"type": "SGD", "lr": 0.2, "momentum": 0.9},
    ]
    assert space.first_trials[0]["batch_size"] == 64 and not space.warnings


def test_a_complete_first_trial_is_not_taken_for_part_of_a_larger_branch(here):
    text = "params: {x: {choice: [{a: 1, b: 2}, {a: 1}], default: {a: 1}}}"
    space = here.load(text, 'first_trials=[{"x": {"a": 1}}]')
    assert space.first_trials == [{"x": {"a": 1}}] == [space.params.defaults()]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("[{batchsize: 1}]", "Did you mean batch_size?"),
        ("[{optimizer: {type: AdamW, momentum: 0.5}}]", "no parameter optimizer.momentum"),
        ("[3]", "expected a mapping"),
        ("{lr: 1}", "expected a list"),
    ],
)
def test_a_wrong_first_trial_is_refused(here, entries, message):
    assert message in here.error(BRANCHES, f"first_trials={entries}")
