"""`extends`, and references to parameters, settings and the environment."""

import random

import pytest

from tune.config import load_space
from tune.errors import InputError

BASE = """\
trainable: loop.py
metric: m
mode: min
trials: 4
epochs: 9
params:
  lr: {loguniform: [1e-3, 1]}
  width: {int: [1, 9], step: 2}
  model: {depth: 2, act: relu}
  optimizer: {type: SGD, momentum: 0.9}
"""


def test_a_file_changes_only_what_it_names_in_the_file_that_it_extends(here):
    here.write("base/loop.py", "")
    here.write("base/base.yaml", BASE)
    changes = "{lr: {default: 0.1}, width: {int: [1, 4]}, model: {depth: 3}, optimizer: {type: Adam}}"
    space = load_space(here.write("child.yaml", f"extends: base/base.yaml\nparams: {changes}"))
    assert (space.name, space.trainable) == ("child", str(here.path / "base/loop.py"))
    assert space.to_data()["params"] == {
        "lr": {"loguniform": [0.001, 1], "default": 0.1},
        "width": {"int": [1, 4]},
        "model": {"depth": 3, "act": "relu"},
        "optimizer": {"type": "Adam"},
    }


def test_an_error_points_into_the_file_that_has_it(here):
    here.write("base.yaml", BASE.replace("1e-3", "0"))
    assert here.error("extends: base.yaml").startswith("base.yaml:7: params.lr: ")


def test_files_that_extend_each_other_are_refused(here):
    here.write("other.yaml", "extends: s.yaml")
    assert "s.yaml -> other.yaml -> s.yaml" in here.error("extends: other.yaml")
    assert "s.yaml -> s.yaml" in here.error("extends: s.yaml")
    assert "s.yaml:6: extends: there is no space file" in here.error("extends: absent.yaml")


def test_a_reference_follows_the_drawn_value(here):
    params = here.load("""
        params:
          label: w${params.copy}-${params.flag}
          copy: ${params.width}
          width: {int: [1, 99]}
          flag: true
          steps: ${epochs}
          raw: {literal: "${params.width}"}
          model: {choice: [{n: {int: [1, 9]}, m: "${params.model.n}"}, {other: 1}]}
    """).params
    for seed in range(20):
        drawn = params.sample(random.Random(seed))
        assert (drawn["copy"], drawn["label"]) == (drawn["width"], f"w{drawn['width']}-true")
        assert (drawn["steps"], drawn["raw"]) == (9, "${params.width}")
        assert drawn["model"].get("m") == drawn["model"].get("n")
        assert params.locate(drawn) and not params.locate(drawn | {"copy": 0})


def test_the_environment_is_read_once_and_typed(here, monkeypatch):
    monkeypatch.setenv("TOP", "1e-1")
    text = """params: {lr: {uniform: [0, "${env:TOP}"]}, a: "x/${env:TOP}", b: "${env:NOT_SET,7}"}"""
    assert here.load(text).to_data()["params"] == {"lr": {"uniform": [0, 0.1]}, "a": "x/1e-1", "b": 7}


def test_a_credential_may_go_only_into_the_tracking_uri(here, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "made-up-for-a-test")
    message = here.error("params:\n  key: ${env:DB_PASSWORD}")
    assert "looks like a credential" in message and "made-up" not in message
    assert "made-up" in here.load("mlflow:\n  uri: mysql://me:${env:DB_PASSWORD}@db.invalid").mlflow.uri


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("${params.widht}", "Did you mean width?"),
        ("${width}", "Did you mean params.width?"),
        ("${HOME}", "${env:HOME}"),
        ("${oc.env:HOME}", "${env:HOME}"),
        ("${env:NOT_SET}", "NOT_SET is not set"),
        ("${params.width", "not closed"),
        ("${params.model.n}", "only in some branches"),
        ("${params.x}", "loop: params.x -> params.x"),
        ("{a: '${params.x}'}", "loop"),
        ("{int: [1, '${params.width}']}", "cannot depend on a parameter"),
    ],
)
def test_a_wrong_reference_is_refused(here, value, message):
    error = here.error(f"params:\n  x: {value}\n  width: 1\n  model: {{choice: [{{n: 1}}, {{m: 1}}]}}")
    assert error.startswith("s.yaml:7: params.x") and message in error


def test_another_tools_file_is_sent_to_the_converter(here):
    here.write("w.yaml", "method: grid\nparameters: {x: {values: [None]}}")
    here.write("h.yaml", "hydra: {sweeper: {params: {x: 'choice(1, 2)'}}}")
    for name in ("w.yaml", "h.yaml"):
        with pytest.raises(InputError, match=f"python -m tune.convert from={name}"):
            load_space(name)
