import json

import pytest

from tune.errors import InputError

HEAD = "defaults:\n  - override /hydra/sweeper: optuna\nhydra:\n  sweeper:\n"


def config(written="1,2", more=""):
    """A text goes under params, a mapping under the older search_space. Either is at line 6."""
    form = "search_space" if isinstance(written, dict) else "params"
    return f"{HEAD}    {form}:\n      x: {json.dumps(written)}\n{more}"


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("choice(1, 2.5, a b, 'c,d', TRUE, null, 1e-3)", [1, 2.5, "a b", "c,d", True, None, 1e-3]),
        ("32,64", [32, 64]),
        ("choice([1, 2], {a: 1})", [[1, 2], {"a": 1}]),
        ("range(1, 3)", [1, 2, 3]),
        ("range(2)", [0, 1, 2]),
        ("range(start=2, stop=11, step=4)", [2, 6, 10]),
        ("range(0, 0.3, step=0.1)", [0.0, 0.1, 0.2, 0.3]),
        ("float(range(1, 2))", [1.0, 2.0]),
        ("tag(log, range(1, 3))", [1, 2, 3]),
        ("shuffle(range(1, 3))", [1, 2]),
        ("int(interval(1, 3))", [1, 2, 3]),
        ("sort(3, 1, 2, reverse=true)", [3, 2, 1]),
        ("str(choice(1, true))", ["1", "true"]),
        ("adam", ["adam"]),
        ("007", ["007"]),
        (5, [5]),
        ([1, 2], [[1, 2]]),
        ({"type": "categorical", "choices": ["a", 1]}, ["a", 1]),
        ({"type": "int", "low": 1, "high": 3}, [1, 2, 3]),
        ({"type": "int", "low": 0, "high": 5, "step": 2}, [0, 2, 4]),
        ({"type": "float", "low": 0, "high": 1, "step": 0.5, "log": False}, [0.0, 0.5, 1.0]),
    ],
)
def test_the_documented_values(convert, written, values):
    assert repr([params["x"] for params in convert(config(written)).config.params.grid()]) == repr(values)


@pytest.mark.parametrize(
    ("written", "low", "middle", "high"),
    [
        ("interval(1, 100)", 1.0, 50.5, 100.0),
        ("tag(log, interval(1, 100))", 1.0, 10.0, 100.0),
        ("tag(log, int(interval(1, 100)))", 1, 10, 100),
        ("int(tag(log, interval(start=1, end=100)))", 1, 10, 100),
        ("tag(log, range(1, 99))", 1, 50, 99),
        ({"type": "float", "low": 1, "high": 100}, 1.0, 50.5, 100.0),
        ({"type": "float", "low": 1e-5, "high": 1e-1, "log": True}, 1e-5, 1e-3, 1e-1),
        ({"type": "int", "low": 1, "high": 100, "log": True}, 1, 10, 100),
    ],
)
def test_the_documented_ends_and_scale(convert, written, low, middle, high):
    converted = convert(config(written))
    assert repr([*converted.ends(), converted.config.params.defaults()["x"]]) == repr([low, high, middle])


def test_the_settings_and_nested_keys(convert):
    space = convert("""
        optimized_metric: val/acc
        seed: 7
        hydra:
          sweeper:
            direction: maximize
            n_trials: 30
            n_jobs: 2
            study_name: study
            sampler: {_target_: optuna.samplers.TPESampler, seed: "${seed}", n_startup_trials: 4}
            params:
              +model.optimizer.lr: 0.1
              ++model.width: 8
              data: a
              data.size: range(1, ${seed})
    """).config
    assert (space.metric, space.mode, space.trials, space.concurrency) == ("val/acc", "max", 30, 2)
    assert (space.name, space.seed, space.sampler.options) == ("study", 7, {"n_startup_trials": 4})
    assert space.params.defaults() == {
        "model": {"optimizer": {"lr": 0.1}, "width": 8},
        "data": "a",
        "data.size": 4,
    }


def test_hydras_defaults(convert):
    converted = convert(config())
    assert "\nmode: min" in converted.text and converted.says("add metric")
    assert (converted.config.trials, converted.config.sampler.type, converted.config.asha) == (
        20,
        "tpe",
        None,
    )


def test_the_sampler_may_come_from_the_defaults_list(convert):
    text = config().replace("hydra:\n", "  - override /hydra/sweeper/sampler: cmaes\nhydra:\n")
    assert convert(text).config.sampler.type == "cmaes"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config("glob(*)"), "glob needs Hydra's config tree"),
        (config("interval(0, ${model.top})"), "${model.top} needs Hydra's config tree"),
        (config("tag(log, range(1, 9))"), "ignores the log tag"),
        (config({"type": "int", "low": 1, "high": 9, "log": True, "step": 2}), "ignores step"),
        (config(more="    direction: [maximize, minimize]"), "only the first direction"),
        (config(more="    custom_search_space: a.b"), "custom_search_space: not carried over"),
        (config(more="    search_space: {y: {type: int}}"), "search_space: not carried over"),
        (config(more="    sampler: {_target_: optuna.samplers.NSGAIISampler}"), "has no counterpart"),
        (config(more="    sampler: {prior_weight: 2}"), "prior_weight: not carried over"),
        (config(more="  launcher: {n: 1}"), "hydra.launcher: not carried over"),
        (config(more="batch_size: 3"), "not carried over: batch_size"),
        ("hydra: {sweeper: {params: {x: 'range(1, 3)'}}}", "taken to be the Optuna sweeper"),
    ],
)
def test_nothing_is_dropped_in_silence(convert, text, message):
    assert convert(text).says(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config("interval(1, 2"), "source.yaml:6: hydra.sweeper.params.x: expected a comma or )"),
        (config("intervall(1, 2)"), "Did you mean interval?"),
        (config("range(5, 1)"), "no values"),
        (config("choice(range(1, 2), 3)"), "cannot stand inside"),
        (config("[" * 5000), "limits"),
        (config({"type": "real"}), "no known type"),
        (config().replace("optuna", "nevergrad"), "Only the Optuna sweeper"),
    ],
)
def test_a_wrong_source_is_refused(convert, text, message):
    with pytest.raises(InputError) as caught:
        convert(text)
    assert message in str(caught.value)
