"""Checkpoints that the callbacks wrote before they went through the frameworks' hooks still work."""

import json
from pathlib import Path

import pytest

from tests.harness import run_trial
from tune.scoring.objective import Objective, RunningScore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

FOLDER = Path(__file__).parent / "format-1"
CURVES = json.loads((FOLDER / "curves.json").read_text())


def run_from(checkpoint, name, folder, **job):
    train = f"{FOLDER}/first_format.py:{name}"
    return run_trial(train, folder, metric="eval_loss", mode="min", epochs=5, checkpoint=checkpoint, **job)


def resumed(checkpoint, name, folder, epoch):
    running_score = RunningScore(Objective("eval_loss", "min", 5, ()))
    for each, score in enumerate(CURVES[name][:epoch], 1):
        running_score.add(each, {"eval_loss": score})
    return run_from(checkpoint, name, folder, running_score=running_score, recorded_epochs=epoch)


# The curves are another machine's, so they are equal only up to rounding.
@pytest.mark.parametrize("name", CURVES)
def test_it_evaluates(here, name):
    run = run_from(FOLDER / f"{name}.pt", name, here, evaluating=True)
    assert run.exited.values == {"eval_loss": pytest.approx(CURVES[name][1], rel=1e-5)}


@pytest.mark.parametrize("name", CURVES)
def test_it_resumes_with_its_early_stopping_and_so_does_the_checkpoint_after_it(here, name):
    run = resumed(FOLDER / f"{name}.pt", name, here, 2)
    again = resumed(run.path(3), name, here / "again", 3)
    assert [[done.epoch for done in each.epochs] for each in (run, again)] == [[3, 4], [4]]
    if name != "with_lightning_by_steps":  # which has no place in its data
        assert run.curve("eval_loss") == pytest.approx(CURVES[name][2:], rel=1e-5)
        assert again.curve("eval_loss") == run.curve("eval_loss")[1:]
