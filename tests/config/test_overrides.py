from pathlib import Path

import pytest

from tune.config import load_space
from tune.errors import InputError

SPACE = """
    sampler: gp
    asha: false
    params:
      lr: {loguniform: [1e-3, 1]}
      betas: [0.9, 0.99]
      decay: {choice: [0, {loguniform: [1e-3, 1]}]}
      a: &shared {size: 1}
      b: *shared
      flat.name: 1
      model:
        choice:
          - {type: cnn, width: 8, weights: imagenet}
          - {type: mlp, width: 16}
          - {type: linear}
"""


@pytest.mark.parametrize(
    ("argument", "key", "value"),
    [
        ("params.lr=1e-2", "lr", 0.01),
        ("params.lr={uniform: [0, 1]}", "lr", {"uniform": [0, 1]}),
        ("params.lr.default=0.1", "lr", {"loguniform": [0.001, 1], "default": 0.1}),
        ("params.decay.default=0.1", "decay", {"choice": [0, {"loguniform": [0.001, 1]}], "default": 0.1}),
        ("params.betas.1=0.5", "betas", [0.9, 0.5]),
        ("params.a.size=2", "b", {"size": 1}),
        ("params.flat.name=2", "flat.name", 2),
        ("params.data.root=/x", "data", {"root": "/x"}),
        ("+params.lr2=no", "lr2", "no"),
    ],
)
def test_an_argument_sets_a_parameter(here, argument, key, value):
    assert here.load(SPACE, argument).to_data()["params"][key] == value


def test_a_path_through_a_choice_sets_every_branch_that_has_the_key(here):
    model = here.load(SPACE, "params.model.width=4", "params.model.weights=null").to_data()["params"]["model"]
    assert model == {
        "choice": [
            {"type": "cnn", "width": 4, "weights": None},
            {"type": "mlp", "width": 4},
            {"type": "linear"},
        ]
    }


def test_an_argument_sets_a_setting_whatever_form_its_section_had(here):
    space = here.load(
        SPACE, "resources.workers=2", "asha.grace=2", "sampler.n_startup_trials=3", "mlflow=false"
    )
    assert (space.resources.workers, space.rungs, space.mlflow) == (2, (2, 6), None)
    assert (space.sampler.type, space.sampler.options) == ("gp", {"n_startup_trials": 3})


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("params.lrr=0.1", "Did you mean params.lr?"),
        ("params.width=4", "Did you mean params.model.width?"),
        ("params.modle.width=4", "Did you mean params.model.width?"),
        ("lr=0.1", "Did you mean params.lr?"),
        ("workers=2", "Did you mean resources.workers?"),
        ("params.model.depth=4", "no branch"),
        ("params.betas.2=1", "has no 2"),
        ("params.lr.uniform=[0, 1]", "Replace all of it"),
        ("params.lr=0,001", "comma"),
        ("params.lr=", "no value"),
        ("params.lr=#1", "no value"),
        ("params..lr=1", "not a dotted path"),
        ("params.lr={uniform: [0, 1]", "not closed"),
    ],
)
def test_a_wrong_argument_is_refused(here, argument, message):
    error = here.error(SPACE, argument)
    assert error.startswith("command line: ") and message in error


def test_python_values_become_plain_and_the_callers_mapping_is_left_alone(here):
    source = here.load(SPACE).to_data()
    space = load_space(
        source, overrides={"params.betas": (0.5, 0.6), "output": Path("out"), "params.a": {3: 1}}
    )
    assert space.params.fixed().items() >= {"a.3": 1}.items()
    assert (space.params.fixed()["betas"], space.output) == ([0.5, 0.6], "out")
    assert source == here.load(SPACE).to_data()
    with pytest.raises(InputError, match=r"params\.lr: a set is not a plain value"):
        load_space(source, overrides={"params.lr": {1, 2}})
