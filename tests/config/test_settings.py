import pickle
import sys

import pytest

from tune.config import load_space
from tune.errors import InputError

X = "params: {x: {uniform: [0, 1]}}"


def test_the_defaults(here):
    space = here.load()
    assert space.to_data() == {
        "trainable": str(here.path / "train.py"),
        **{"metric": "val/score", "mode": "max", "trials": 24, "epochs": 9},
        **{"name": "s", "output": "sweeps", "seed": 0, "score": "best", "warm": True, "torchrun": True},
        "sampler": {"type": "auto"},
        "asha": {"grace": 1, "factor": 3, "promote": True, "adaptive": True, "pool": 2},
        "resources": {"workers": 1, "cpus": 1, "gpus": "auto"},
        "limits": {},
        "checkpoints": {"keep": 3, "every": 1, "whole": False, "trust": False},
        "mlflow": {},
        "params": {"x": {"uniform": [0, 1]}},
    }
    assert (space.rungs, space.source) == ((1, 3), here.path / "s.yaml")
    assert pickle.loads(pickle.dumps(space)) == space != here.load(X, "seed=1")


def test_times_scores_and_counts_as_people_write_them(here):
    space = here.load(X, "limits={time: 1h30m, trial_time: 90}", "score={mean_of_last: 5}", "trials=1e3")
    assert (space.limits.time, space.limits.trial_time) == (5400, 90)
    assert (space.score.kind, space.score.window, space.trials) == ("mean_of_last", 5, 1000)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trails=10", "Did you mean trials?"),
        ("num_samples=10", "Did you mean trials?"),
        ("asha.grase=1", "Did you mean grace?"),
        ("mode=maximize", "Did you mean max?"),
        ("trials=0", "greater than or equal to 1"),
        ("trials=true", "whole number"),
        ("trials='5'", "Remove the quotes"),
        ("trials=null", "never end"),
        ("warm=no", "true or false"),
        ("asha=null", "expected false or a mapping"),
        ("asha.factor=1", "greater than or equal to 2"),
        ("limits.time=1:30", "such as 90s"),
        ("score={mean_of_last: 0}", "at least 1"),
        ("sampler={type: random, popsize: 4}", "random has no option popsize"),
        ("sampler=grid", "s.yaml:6: params.x: the grid sampler cannot list a continuous range"),
        ("resources={workers: 2, gpus: 0.5}", "NCCL"),
        ("resources.gpus=1.5", "whole number"),
        ("name=../up", "cannot be the name of a folder"),
        ("params=[1]", "expected a mapping"),
        ("params={choice: [1, 2]}", "must be a mapping"),
        ("trainable=trian.py", "Did you mean train.py?"),
        ("trainable=no_such_module", "no module"),
        ("trainable=train.main", "write train:main"),
        ("trainable=train.py:1", "not the name of a function"),
    ],
)
def test_a_wrong_setting_is_refused(here, argument, message):
    assert message in here.error(X, argument)


@pytest.mark.parametrize("argument", ["limits.time=1h", "limits.target=0", "sampler=grid"])
def test_trials_may_be_left_out_when_something_else_ends_the_sweep(here, argument):
    assert here.load("params: {x: {int: [1, 3]}}", "trials=null", argument).trials is None


def test_every_missing_key_is_named_and_mode_is_never_guessed(here):
    with pytest.raises(InputError) as caught:
        load_space({"metric": "loss"})
    for key in ("trainable", "mode", "trials", "epochs"):
        assert f"{key}: this key is missing" in str(caught.value)


def test_a_trainable_is_found_without_being_imported(here):
    here.write("project/__init__.py", "raise SystemExit")
    here.write("project/loops/a.py", "raise SystemExit")
    assert here.load(X, "trainable=project.loops.a:run").trainable == "project.loops.a:run"
    assert "project" not in sys.modules


def test_a_trainable_file_is_relative_to_whoever_names_it(here):
    here.write("sub/train.py", "")
    here.write("sub/a.yaml", "{trainable: 'train.py:go', metric: m, mode: min, trials: 1, epochs: 1}")
    assert load_space("sub/a.yaml").trainable == f"{here.path}/sub/train.py:go"
    assert load_space("sub/a.yaml", ["trainable=train.py"]).trainable == f"{here.path}/train.py"


def test_a_name_is_a_path_then_a_local_space_then_a_shipped_one(here):
    assert load_space("lr").trainable == "trainables.digits"
    here.write("search_spaces/lr.yaml", "{extends: lr.yaml, seed: 1}")
    assert load_space("lr.yaml").seed == 1
    here.write("lr.yaml", "{extends: lr.yaml, trials: 2}")
    assert (load_space("lr.yaml").seed, load_space("lr.yaml").trials) == (1, 2)
    with pytest.raises(InputError, match=r"Did you mean lr\.yaml\?"):
        load_space("lrr.yaml")
