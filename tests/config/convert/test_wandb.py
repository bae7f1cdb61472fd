import json
import math
import statistics
from collections import Counter
from pathlib import Path

import pytest

from tune.config.command import fill
from tune.config.convert import convert_file
from tune.errors import InputError


def sweep(spec="{values: [1, 2]}", method="random", more=""):
    return f"method: {method}\nparameters:\n  x: {spec}\n{more}"


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("{value: 1e-5}", [1e-5]),
        ("{value: no}", [False]),
        ("{distribution: constant, value: {choice: [1]}}", [{"choice": [1]}]),
        ("{values: [1e-5, '${x}', [1, 2], null, '1']}", [1e-5, "${x}", [1, 2], None, "1"]),
        ("{min: 1, max: 3}", [1, 2, 3]),
        ("{min: 2, max: 2}", [2]),
        ("{distribution: int_uniform, min: -1, max: 1}", [-1, 0, 1]),
        ("{distribution: q_uniform, min: 3, max: 13, q: 5}", [5, 10, 15]),
        ("{distribution: q_uniform, min: 0, max: 2}", [0, 1, 2]),
        ("{distribution: q_uniform, min: 0.1, max: 0.4, q: 0.1}", [0.1, 0.2, 0.3, 0.4]),
        ("{distribution: q_log_uniform_values, min: 16, max: 40, q: 8}", [16, 24, 32, 40]),
        ("{distribution: q_log_uniform, min: 0, max: 1.3863}", [1, 2, 3, 4]),
        ("{distribution: q_normal, mu: 10, sigma: 1, q: 4}", [8, 12]),
        ("{distribution: q_log_normal, mu: 0.9163, sigma: 0.05}", [2, 3]),
        ("{distribution: q_beta, q: 0.5}", [0.0, 0.5, 1.0]),
        ("{parameters: {a.b: {values: [1, 2]}}}", [{"a.b": 1}, {"a.b": 2}]),
    ],
)
def test_the_documented_values(convert, spec, values):
    assert set(map(repr, convert(sweep(spec)).draws())) == set(map(repr, values))


@pytest.mark.parametrize(
    ("spec", "low", "middle", "high"),
    [
        ("{min: 0, max: 1.0}", 0, 0.5, 1),
        ("{min: '1e-1', max: 3e-1}", 0.1, 0.2, 0.3),
        ("{distribution: uniform, min: 1, max: 3}", 1, 2, 3),
        ("{distribution: log_uniform_values, min: 1e-5, max: 1e-1}", 1e-5, 1e-3, 1e-1),
        ("{distribution: log_uniform, min: -6, max: -2}", math.exp(-6), math.exp(-4), math.exp(-2)),
        ("{distribution: inv_log_uniform, min: 2, max: 6}", math.exp(-6), math.exp(-4), math.exp(-2)),
        ("{distribution: inv_log_uniform_values, min: 0.01, max: 1}", 0.01, 0.1, 1),
        ("{distribution: beta}", 0, 0.5, 1),
    ],
)
def test_the_documented_ends_and_scale(convert, spec, low, middle, high):
    converted = convert(sweep(spec))
    assert converted.ends() == pytest.approx([low, high], rel=1e-10)
    assert converted.config.params.defaults()["x"] == pytest.approx(middle)
    assert all(type(value) is float for value in converted.draws(5))


def test_normals_keep_mu_and_sigma(convert):
    normal = convert(sweep("{distribution: normal}")).draws(2000)
    logs = [math.log(x) for x in convert(sweep("{distribution: log_normal, mu: -3, sigma: 0.5}")).draws(2000)]
    assert (statistics.mean(normal), statistics.stdev(normal)) == pytest.approx((0, 1), abs=0.07)
    assert (statistics.mean(logs), statistics.stdev(logs)) == pytest.approx((-3, 0.5), abs=0.04)


def test_probabilities_and_the_half_share_of_rounded_ends(convert):
    weighted = convert(sweep("{values: [a, b, c], probabilities: [0.8, 0.2, 0]}"))
    assert Counter(weighted.draws(1000)) == pytest.approx({"a": 800, "b": 200}, abs=40)
    assert weighted.says("probability of 0")
    rounded = convert(sweep("{distribution: q_uniform, min: 0, max: 2}"))
    assert Counter(rounded.draws(1000)) == pytest.approx({0: 250, 1: 500, 2: 250}, abs=45)


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("{distribution: q_uniform, min: 3, max: 13, q: 5}", [3, 8]),
        ("{distribution: q_uniform, min: 0.1, max: 0.45, q: 0.1}", [0.1, 0.2, 0.3, 0.4]),
        ("{min: 1, max: 3}", [1, 2, 3]),
    ],
)
def test_a_grid_steps_from_min_and_leaves_out_max(convert, spec, values):
    converted = convert(sweep(spec, "grid"))
    assert [params["x"] for params in converted.config.params.grid()] == values
    assert "add trials" not in converted.notes


def test_the_settings(convert):
    more = "name: a/b\nproject: p\nrun_cap: 7\nmetric: {name: val.acc, goal: maximize, target: 0.9}"
    space = convert(sweep(method="bayes", more=more)).config
    assert (space.metric, space.mode, space.limits.target, space.trials) == ("val.acc", "max", 0.9, 7)
    assert (space.name, space.mlflow.experiment, space.sampler.type, space.asha) == ("a-b", "p", "gp", None)


@pytest.mark.parametrize("more", ["metric: {name: accuracy}", ""])
def test_the_goal_is_to_minimize_unless_it_is_given(convert, more):
    assert "\nmode: min" in convert(sweep(more=more)).text


@pytest.mark.parametrize(
    ("rule", "rungs"),
    [("min_iter: 3", (3, 9, 27)), ("min_iter: 10, eta: 2", (10, 20, 40)), ("max_iter: 27, s: 2", (3, 9, 27))],
)
def test_hyperband_becomes_rungs(convert, rule, rungs):
    converted = convert(sweep(more=f"early_terminate: {{type: hyperband, {rule}}}"))
    assert converted.config.rungs == rungs
    assert converted.says("counts logged values") and converted.says("add epochs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sweep(more="command: [python, '${program}']"), "TO DO: add command or trainable"),
        (sweep(more="command: python a.py"), "command: not carried over"),
        (sweep(more="command: [run, '${envvar:HF_TOKEN}']"), "looks like a credential"),
        (sweep(more="command: [run, 'out=${now:%H}']"), "TO DO: out=${now:%H} is left out"),
        (sweep(more="program: a.py"), "wandb.log prints nothing"),
        (sweep(more="program: b\ncommand: ['${program}']"), "b is not here"),
        (sweep(more="entity: team"), "entity: not carried over"),
        (sweep(more="metric: {name: a, impute: best}"), "metric.impute: not carried over"),
        (sweep(more="early_terminate: {type: envelope}"), "early_terminate: not carried over"),
        (sweep(more="early_terminate: {min_iter: 1, eta: 2.5}"), "eta 2.5 is rounded"),
        (sweep("{min: 1, max: 9, step: 2}"), "parameters.x.step: not carried over"),
        (sweep("{distribution: beta, a: 2, b: 5}"), "parameters.x: not carried over"),
        (sweep("{distribution: log_uniform, min: 0.001, max: 0.1}"), "If you meant the values"),
        (sweep("{values: [None, a]}"), "None is text"),
        (sweep(method="custom"), "The sampler is tpe"),
    ],
)
def test_nothing_is_dropped_in_silence(convert, text, message):
    Path("a.py").touch()
    assert convert(text).says(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sweep("3"), "source.yaml:3: parameters.x: 3 is not a W&B parameter"),
        (sweep("{min: 1}"), "max is missing"),
        (sweep("{min: 3, max: 1}"), "source.yaml:3: params.x: the low end comes first"),
        (sweep("{distribution: loguniform, min: 1, max: 2}"), "Did you mean log_uniform?"),
        (sweep("{distribution: log_uniform, min: 32, max: 1024}"), "log_uniform_values"),
        (sweep(more="metric: {name: a, goal: maximum}"), "Write minimize or maximize"),
        ("a: 1", "neither"),
        ("trainable: a.py", "already a space file"),
    ],
)
def test_a_wrong_source_is_refused(convert, text, message):
    with pytest.raises(InputError) as caught:
        convert(text)
    assert message in str(caught.value)


def test_arguments_supply_what_is_lacking_and_are_checked(convert):
    converted = convert(sweep(), "trainable=json", "epochs=3", "metric=loss", "trials=2", "sampler=qmc")
    assert "TO DO" not in converted.text + converted.notes and "method: random" not in converted.text
    assert (converted.config.epochs, converted.config.sampler.type) == (3, "qmc")
    with pytest.raises(InputError, match="Did you mean epochs"):
        convert(sweep(), "epoch=3")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (None, "python|a.py|--x=1"),
        ("${env}|python3|${program}|--name|a b|it's|${args_no_hyphens}", "python3|a.py|--name|a b|it's|x=1"),
        ("${env}|A=1|${interpreter}|${program}|${args_json}", 'env|A=1|python|a.py|{"x": 1}'),
        ("python|a.py|--data=${envvar:DATA}/set|${args_no_equals}", "python|a.py|--data=/my data/set|--x|1"),
        ("python|a.py|${args_append_hydra}|${args_override_hydra}", "python|a.py|+x=1|++x=1"),
        ('python|a.py|a>b|$HOME|\\n|"', 'python|a.py|a>b|$HOME|\\n|"'),
    ],
)
def test_the_command_gets_the_words_that_wandb_gave_it(convert, monkeypatch, command, words):
    Path("a.py").touch()
    monkeypatch.setenv("DATA", "/my data")
    written = json.dumps(command and command.split("|"))
    config = convert(sweep("{values: [1, 2]}", more=f"program: a.py\ncommand: {written}")).config
    assert fill(config.command, {"x": 1}, {}) == words.split("|") and config.wandb_config


def test_a_variable_need_not_be_set_for_the_conversion(tmp_path):
    (path := tmp_path / "sweep.yaml").write_text(sweep(more="command: [run, '${envvar:NOT_SET}']"))
    assert "run ${env:NOT_SET}" in convert_file(path).to_yaml()


def test_a_trainable_takes_the_place_of_the_program(convert):
    converted = convert(sweep(more="program: a.py"), "trainable=json")
    assert converted.config.command is None and converted.says("program: not carried over")


@pytest.mark.parametrize(
    ("parameters", "more", "epochs", "path"),
    [
        ("epochs: {values: [5, 80]}", "", 80, "epochs"),
        ("n_epochs: {distribution: q_uniform, min: 10, max: 70, q: 10}", "", 70, "n_epochs"),
        (
            "trainer: {parameters: {max_epochs: {value: 7}}}, warmup_epochs: {value: 2}",
            "",
            7,
            "trainer.max_epochs",
        ),
        ("", "command: [run, --num-epochs, 12]", 12, None),
        ("", "command: [run, trainer.max_epochs=12]", 12, None),
    ],
)
def test_epochs_is_taken_from_the_source(convert, parameters, more, epochs, path):
    converted = convert(f"method: random\nparameters: {{{parameters}}}\n{more}")
    assert (converted.config.epochs, converted.config.epochs_from) == (epochs, path)
    assert converted.says("epochs is taken from") and "add epochs" not in converted.notes


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ("epochs: {values: [5, 80]}", ["epochs=10"], "this can be 80, but epochs: 10"),
        ("epochs: {min: 0.5, max: 3}", [], "TO DO: params.epochs is not always a whole number"),
        ("epochs: {value: 3}, max_epochs: {value: 5}", [], "TO DO: which of these"),
    ],
)
def test_a_length_that_is_cut_off_or_unclear_is_noted(convert, parameters, arguments, message):
    assert message in convert(f"method: random\nparameters: {{{parameters}}}", *arguments).notes
