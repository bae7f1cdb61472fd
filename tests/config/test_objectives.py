"""The keys `objectives`, `constraints`, `require` and `repeats`, and what they cannot go with."""

import pytest

from tune.check.plan import describe, draw_trial
from tune.config import SweepConfig, load_space
from tune.config.sweep_config import freeze_params
from tune.errors import InputError
from tune.search.samplers.base import first_trials

PARAMS = "params: {width: {int: [1, 12]}, heads: {choice: [2, 3, 4]}, lr: {loguniform: [1e-4, 1]}}\n"
TWO = "objectives={val/score: max, size: min}"


def test_objectives_take_the_place_of_metric_and_mode(here):
    here.write("o.yaml", "extends: s.yaml\nobjectives: {size: min, acc: max}\nparams: {m: '${metric}'}")
    here.load()
    space = load_space("o.yaml", ["constraints.ms.max=5", "repeats=3", "require=x < 0.5"])
    assert (space.metric, space.mode, space.other_objectives) == ("size", "min", {"acc": "max"})
    assert space.params.defaults()["m"] == "size" and "metric" not in space.to_data()
    for read in (SweepConfig.from_data, SweepConfig.from_stored):
        assert read(space.to_data()) == space and read(space.to_data()).rules.broken_by({"x": 0.7})
    alone = SweepConfig.from_data(freeze_params(space.to_data(), {"x": 0.1}))
    assert (alone.objectives, alone.constraints, alone.repeats) == (space.objectives, space.constraints, None)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("objectives: {a: min, b: max}", [], "s.yaml:2: metric: objectives takes the place of metric"),
        (
            "",
            ["objectives={a: minimize}"],
            "objectives.a: expected min or max, got minimize. Did you mean min?",
        ),
        ("", ["objectives=[a, b]"], "Write, for example: objectives: {val/accuracy: max, size_mb: min}"),
        ("", ["objectives={}"], "objectives: expected a mapping with a name in it"),
        ("constraints: {ms: 5}", [], "s.yaml:7: constraints.ms: expected min, max or both, got 5"),
        ("constraints: {ms: {maxi: 5}}", [], "constraints.ms.maxi: unknown key. Did you mean max?"),
        ("constraints: {ms: {max: null}}", [], "constraints.ms: expected min, max or both"),
        ("constraints: {ms: {min: 9, max: 5}}", [], "min is above max"),
        ("constraints: {ms: {max: 5ms}}", [], "constraints.ms.max: expected a number, got"),
        ("repeats: 0", [], "s.yaml:7: repeats: expected greater than or equal to 1"),
        ("require: [widht > 2]", [], "s.yaml:7: require.0: widht names no parameter\n  Did you mean width?"),
        ("require: [width = 2]", [], "To compare, write ==."),
        ("require: [width + heads]", [], "expected true or false"),
        ("require: [3]", [], "expected true or false"),
        ("require: [width > 0, width > 12]", [], "none of 20,000 random draws meets width > 12"),
        ("require: [width > 6, width < 6]", ["params.lr=1"], "none of its 36 configurations meets all the"),
        ("require: [width < 6]", ["params.width.default=9"], "the defaults break the rule width < 6"),
        ("require: [width < 6]\nfirst_trials: [{width: 8}]", [], "first_trials.0: this breaks the rule"),
        ("", [TWO, "limits.target=0.9"], "one score cannot be the target of several objectives"),
        ("", [TWO, "sampler=cmaes"], "cmaes searches for one objective only"),
        ("", [TWO, "sampler=ray.tune.search.optuna.OptunaSearch"], "searches for one objective only"),
        ("", [TWO, "scheduler=median"], "median judges by one objective"),
        ("", [TWO, "scheduler=ray.tune.schedulers.ASHAScheduler"], "would stop trials that are on the front"),
    ],
)
def test_what_makes_no_sense_is_refused(here, text, words, message):
    assert message in here.error(PARAMS + text, *words)


def test_a_command_must_read_all_that_it_is_judged_by(here):
    space = {"command": "python train.py ${args}", "objectives": {"a": "max", "b": "min"}, "epochs": 1}
    with pytest.raises(InputError, match="read: it has no pattern for b"):
        load_space(space | {"trials": 1, "read": {"a": r"a is (\d+)"}})
    assert "neither the seed nor the repeat" in load_space(space | {"trials": 1, "repeats": 2}).warnings[0]


def test_the_plan_says_what_share_of_the_space_is_left(here):
    rule = "require: [width % heads == 0]\n"
    plan = "\n".join(describe(here.load(PARAMS + rule, "params.lr=1", "repeats=3"), 0))
    assert "36% of the space is left, 13 of 36 configurations" in plan and "13 (every configuration)" in plan
    assert "a score is the mean of 3; weak trials stop after 1" in plan and "against 351 to train" in plan
    space = here.load(PARAMS + rule)
    assert space.rules.share == pytest.approx(13 / 36, abs=0.04) and "about 3" in "".join(describe(space, 0))
    assert not any(params["width"] % params["heads"] for params in (draw_trial(space, n) for n in range(30)))


def test_a_parameter_with_no_default_gives_way_to_the_rules_in_the_baseline(here):
    space = here.load(PARAMS + "require: [width % heads == 0]", "params.width.default=9")
    assert first_trials(space) == [({"width": 9, "heads": 3, "lr": 0.01}, "defaults")]


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("${params.heads}*8", True),
        ("2 * (${params.heads} + 1)", True),
        ("${epochs}//3", True),
        ("${params.heads}-1", True),
        ("${params.heads}-${params.heads}", False),
        ("runs/${params.heads}", False),
        ("${params.heads}x8", False),
    ],
)
def test_arithmetic_on_a_reference_gets_a_warning(here, text, warns):
    warnings = here.warnings(f"params:\n  heads: {{int: [2, 4]}}\n  width: '{text}'")
    assert (f"s.yaml:8: params.width: {text} gives text" in warnings) == warns
