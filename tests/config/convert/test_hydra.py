import json
import sys
from pathlib import Path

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
        ("choice(1, 2.5, a b, 'c,d', TRUE, 1e-3)", [1, 2.5, "a b", "c,d", True, 1e-3]),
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
        (config("interval(1, 2"), "source.yaml:6: hydra.sweeper.params.x: Hydra cannot read"),
        (config("intervall(1, 2)"), "Unknown function 'intervall'"),
        (config("range(5, 1)"), "no values"),
        (config("choice(range(1, 2), 3)"), "mismatch type argument"),
        (config("[range(1, 3)]"), "not a plain value"),
        (config("[" * 5000), "limits"),
        (config({"type": "real"}), "no known type"),
        (config().replace("optuna", "nevergrad"), "Only the Optuna sweeper"),
    ],
)
def test_a_wrong_source_is_refused(convert, text, message):
    with pytest.raises(InputError) as caught:
        convert(text)
    assert message in str(caught.value)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def script(name="train", path="../configs"):
    return f"import hydra\n@hydra.main(config_path={path!r}, config_name='{name}.yaml')\ndef main(cfg): ..."


GLOBAL = "# @package _global_\n"
PARENT = (
    f"{GLOBAL}optimized_metric: acc\n{HEAD}    direction: maximize\n    n_trials: 7\n    params: {{y: '3,4'}}"
)
CHILD = GLOBAL + "defaults: [base]\nhydra: {sweeper: {params: {x: '1,2'}}}"
PROJECT = {
    "src/train.py": script(),
    "src/eval.py": script("eval"),
    "configs/eval.yaml": "a: 1",
    "configs/train.yaml": "defaults: [_self_, trainer: short, search: null]",
    "configs/trainer/short.yaml": "min_epochs: 1\nmax_epochs: 3",
    "configs/trainer/long.yaml": "defaults: [short]\nmax_epochs: 30",
    "configs/search/base.yaml": PARENT,
}


def test_settings_and_parameters_come_from_a_parent_too(convert):
    write({"search/base.yaml": PARENT})
    space = convert(CHILD, file="search/child.yaml").config
    assert (space.metric, space.mode, space.trials) == ("acc", "max", 7)
    assert space.params.defaults() == {"x": 1, "y": 3}


@pytest.mark.parametrize(("order", "mode"), [("base", "min"), ("_self_, base", "max")])
def test_the_later_file_wins(convert, order, mode):
    write({"base.yaml": PARENT})
    assert convert(f"defaults: [{order}]\nhydra: {{sweeper: {{direction: minimize}}}}").config.mode == mode


def test_a_sweeper_of_the_projects_own_is_a_parent(convert):
    write({"hydra/sweeper/mine.yaml": "defaults: [optuna]\ndirection: maximize"})
    assert convert(config().replace("optuna", "mine")).config.mode == "max"


@pytest.mark.parametrize(
    "text", [CHILD, GLOBAL + config(), CHILD.replace("base", "source"), CHILD.replace("base", "broken")]
)
def test_no_direction_is_assumed_while_a_parent_is_unread(convert, text):
    write({"broken.yaml": "a: ["})
    converted = convert(text)
    assert "\nmode:" not in converted.text and "\ntrials:" not in converted.text
    assert converted.says("TO DO: add mode") and "Look there for direction" in converted.notes


def test_a_mistake_in_a_parent_is_shown_in_the_parent(convert):
    write({"base.yaml": PARENT.replace("maximize", "most")})
    with pytest.raises(InputError, match=r"base\.yaml:7: hydra\.sweeper\.direction"):
        convert(CHILD)


@pytest.mark.parametrize(
    ("file", "text", "words", "epochs"),
    [
        ("search/a", CHILD, ["search=a"], 3),
        ("search/a", CHILD.replace("base", "base, override /trainer: long"), ["search=a"], 30),
        ("search/a", CHILD + "\ntrainer: {max_epochs: 8}", ["search=a"], 8),
        ("search/a", CHILD.replace("x: '1,2'", "trainer.max_epochs: 'range(2, 60)'"), ["search=a"], 60),
        ("other", "defaults: [train, /search/base]", ["--config-name=other"], 3),
        (
            "trainer/whole",
            config(more="    direction: maximize\nepochs: 2\noptimized_metric: acc"),
            ["--config-path=../configs/trainer", "--config-name=whole"],
            2,
        ),
        ("train", "defaults: [trainer: long, search: base]", [], 30),
    ],
)
def test_the_application_becomes_the_command(convert, file, text, words, epochs):
    write(PROJECT)
    converted = convert(text, file=f"configs/{file}.yaml")
    assert converted.config.command[: 3 + len(words)] == ["python", "src/train.py", *words, "~hydra/sweeper"]
    assert (converted.config.mode, converted.config.epochs) == ("max", epochs)
    assert "TO DO" not in converted.notes


def test_an_application_that_is_not_found_can_be_named(convert):
    write(
        PROJECT
        | {"src/train.py": "import hydra\n@hydra.main(**OPTIONS)\ndef main(cfg): ...", "src/eval.py": ""}
    )
    assert convert(CHILD, file="configs/search/a.yaml").says("convert with program=train.py")
    converted = convert(CHILD, file="configs/search/a.yaml", program="src/train.py")
    assert converted.config.command[:3] == ["python", "src/train.py", "search=a"]
    assert "check that this selects it" in converted.notes


def test_the_settings_of_hydra_1_0(convert):
    space = convert(config(more="    optuna_config: {direction: maximize, n_trials: 4}")).config
    assert (space.mode, space.trials) == ("max", 4)


def test_without_hydra_the_error_says_what_to_install(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "hydra.core.override_parser.overrides_parser", None)
    with pytest.raises(InputError, match="pip install 'hydra-core"):
        convert(config())
