"""For each style of loop, a trial that was promoted, after other trials, has the curve that it has alone."""

import re
from pathlib import Path

import pytest

import tune
from tests import preloaded
from tests.forks import sweep_in_forks
from tests.sweeps import Command, journal

pytestmark = pytest.mark.slow

STYLES = sorted(path for path in Path(__file__).with_name("styles").glob("*.py") if path.stem != "common")
SWEEP = {
    "metric": "score",
    "mode": "min",
    "epochs": 6,
    "trials": 3,
    "asha": {"factor": 2},
    "concurrency": 1,
    "mlflow": False,
    "params": {"lr": {"loguniform": [0.01, 0.03]}, "handicap": {"choice": [0, 100, 200]}},
    "first_trials": [
        {"lr": 0.02, "handicap": 0},
        {"lr": 0.03, "handicap": 100},
        {"lr": 0.01, "handicap": 200},
    ],
}


def alone(sweep, number, folder):
    words = [f"sweep={sweep}", f"trial={number}", f"output=alone-{number}"]
    # Bytecode goes by whole seconds, and a style rewrites a file faster.
    Command("train", *words, cwd=folder, env={"PYTHONDONTWRITEBYTECODE": "1"}).finish()
    return tune.load(next(folder.glob(f"alone-{number}/*/*"))).trials[0]


@pytest.mark.parametrize("style", STYLES, ids=lambda path: path.stem)
def test_a_promoted_trial_has_the_curve_that_it_has_alone(here, capfd, style, monkeypatch):
    if re.search("lightning|transformers|accelerate|torchmetrics", style.read_text()):
        monkeypatch.setenv(preloaded.TRAINING, "frameworks")
    result = sweep_in_forks(SWEEP | {"trainable": str(style)})
    warnings = capfd.readouterr().err.splitlines()

    assert [trial.status for trial in result.trials] == ["completed", "stopped", "stopped"]
    waits = [event["number"] for event in journal(here, "ended") if event["status"] == "waiting"]
    assert waits.count(0) == 2 and 1 in waits and result.trials[1].epochs == 2
    for trial in result.trials:
        curves = alone(result.folder, trial.number, here).curves
        if trial.status == "stopped":
            curves = {
                name: {epoch: curve[epoch] for epoch in range(1, trial.epochs + 1)}
                for name, curve in curves.items()
            }
        assert trial.curves == curves

    source = style.read_text()
    resumes = {"Resumes": True, "Restarts": False}[re.match(r'"""(\w+)', source)[1]]
    assert resumes == all(event["passed"] for event in journal(here, "checked")), warnings
    expected = ["A resume would not be exact"] * (not resumes)
    expected += ["write tune.cache"] * ("from functools import cache" in source)
    expected += ["each trial imports it again"] * ("Its import is not shared." in source)
    expected += ["tune.cache cannot store"] * ("It cannot be stored." in source)
    assert all(any(part in warning for warning in warnings) for part in expected), warnings
    assert all(any(part in warning for part in expected) for warning in warnings), warnings
    if resumes:
        assert "from epoch 3" in (result.best.folder / "log.txt").read_text()


def test_a_real_slot_promotes_a_trial_in_the_same_way(shared_ray, here, capfd):
    result = tune.run(SWEEP | {"trainable": str(STYLES[0].with_name("loader_workers.py"))})
    assert capfd.readouterr().err == "" and {event["slot"] for event in journal(here, "started")} == {0}
    assert "from epoch 3" in (result.best.folder / "log.txt").read_text()
    assert result.best.curves == alone(result.folder, result.best.number, here).curves
