import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tune.config import SweepConfig, load_space
from tune.config.command import fill, split
from tune.errors import InputError

SPACE = "command: python train.py ${args}\nmetric: m\nmode: max\ntrials: 4\nepochs: 3\n"
PARAMS = "params: {lr: {uniform: [0, 1]}, net: {choice: [{width: 1}, {depth: 2}]}}\n"


@pytest.fixture
def load(here):
    Path("train.py").touch()
    Path("space.yaml").write_text(SPACE + PARAMS)
    return lambda **overrides: load_space("space.yaml", overrides=overrides)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("${args}", ["--a.b=1e-05", "--on=True", "--off=False", "--no=None", "--l=[1, 'x y']"]),
        ("${args_no_hyphens}", ["a.b=1e-05", "on=True", "off=False", "no=None", "l=[1, 'x y']"]),
        ("${args_no_boolean_flags}", ["--a.b=1e-05", "--on", "--no=None", "--l=[1, 'x y']"]),
        ("${args_json}", ['{"a": {"b": 1.0e-05}, "on": true, "off": false, "no": null, "l": [1, "x y"]}']),
        ("${params.l.1}/${epochs}", ["x y/3"]),
    ],
)
def test_placeholders(word, expected):
    params = {"a": {"b": 1e-5}, "on": True, "off": False, "no": None, "l": [1, "x y"]}
    assert fill([word], params, {"epochs": 3}) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"command": "python train.py | tee log"}, "there is no shell"),
        ({"command": "python train.py $HOME"}, "${env:HOME}"),
        ({"command": "A=1 python train.py"}, "runtime: {env: {A: '1'}}"),
        ({"command": "python 'train.py"}, "a quote is not closed"),
        ({"command": []}, "expected a command"),
        ({"command": ["python", None]}, "is not a word"),
        ({"command": "python trian.py"}, "Did you mean train.py?"),
        ({"command": "train.py"}, "Write python train.py"),
        ({"command": "python train.py ${trial.dir}"}, "trial.folder"),
        ({"command": "python train.py --x=${args}"}, "several words"),
        ({"command": "python train.py ${params.rl}"}, "names no parameter"),
        ({"command": "python train.py ${params.net.width}"}, "only in some branches"),
        ({"command": "python train.py", "trainable": "train.py"}, "Remove one of the two"),
        ({"command": None}, "trainable: this key is missing"),
        ({"read": {"m": "m = .*"}}, "read.m: a pattern needs one group"),
        ({"read": {"m": "(m"}}, "not a regular expression"),
        ({"mlflow.register_as": "model"}, "no checkpoint"),
    ],
)
def test_errors(load, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(**overrides)


def test_warnings(load):
    assert not load().warnings
    assert "never given net" in load(command="python train.py ${params.lr}").warnings[0]
    assert "${trial.seed}" in load(confirm=True).warnings[0]


def test_an_override_chooses_between_command_and_trainable(load):
    assert load(trainable="train.py").command is None
    Path("child.yaml").write_text("extends: space.yaml\ntrainable: train.py\n")
    assert load_space("child.yaml").command is None
    assert load_space("child.yaml", ["command=python train.py"]).command == ["python", "train.py"]


def test_a_variable_stays_one_word_and_the_space_is_stored(load, monkeypatch):
    monkeypatch.setenv("DATA", "my data")
    config = load(command="python train.py ${env:DATA} 'a | b' ${args}", read={"m": r"m (\d+)$"})
    assert config.command[2:] == ["my data", "a | b", "${args}"]
    assert SweepConfig.from_stored(config.to_data()) == config and "trainable" not in config.to_data()


def test_a_script_beside_the_space_file_is_found(here):
    Path("train.py").unlink()
    Path("sub").mkdir()
    Path("sub/train.py").touch()
    Path("sub/space.yaml").write_text(SPACE + PARAMS)
    assert load_space("sub/space.yaml").command[1] == "sub/train.py"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("ab '\"$|;&<>\\{}", max_size=6), max_size=4))
def test_quoted_words_are_taken_as_they_are(words):
    assert split(shlex.join(["run", *words])) == ["run", *words]
