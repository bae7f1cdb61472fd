import runpy

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import tune
from tests.docs.porting import EXAMPLES, LIGHTNING, TRAINER, write_script
from tests.harness import resume, run_trial
from tune.config import load_space

EACH = pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=title, marks=[pytest.mark.slow] * (example in (LIGHTNING, TRAINER)))
        for title, example in EXAMPLES.items()
    ],
)


def test_the_guide_has_its_seven_examples():
    assert len(EXAMPLES) == 7


@EACH
def test_the_script_before_trains_on_its_own(here, monkeypatch, example):
    monkeypatch.setattr("sys.argv", ["train.py"])
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        runpy.run_path(write_script(here, example.before), run_name="__main__")
    assert len(steps) >= 9 and "trial" not in example.before


@pytest.mark.slow
@EACH
def test_the_script_after_learns_and_a_promoted_trial_ends_with_the_same_weights(here, example):
    (here / "train.py").write_text(example.after)
    (here / "space.yaml").write_text(example.space)
    space = load_space("space.yaml")
    job = {"params": space.params.defaults(), "metric": space.metric, "epochs": 6}

    straight = run_trial(space.trainable, here / "straight", **job)
    waited = run_trial(space.trainable, here / "waited", **job, rungs=(3,), can_pause=True, continues=False)
    promoted = resume(space.trainable, waited)

    curve = straight.curve(space.metric)
    assert len(curve) == 6 and (curve[-1] < curve[0]) == (space.mode == "min")
    assert not space.warnings and not straight.warnings and not waited.warnings and not straight.exited.unread
    assert [done.resumable for done in waited.epochs] == [True] * 3
    assert waited.curve(space.metric) + promoted.curve(space.metric) == curve
    torch.testing.assert_close(
        promoted.checkpoint(6)["model"], straight.checkpoint(6)["model"], rtol=0, atol=0
    )


def test_the_argparse_script_is_swept_to_a_good_score(shared_ray, here):
    example = EXAMPLES["An argparse script"]
    (here / "train.py").write_text(example.after)
    (here / "space.yaml").write_text(example.space)
    assert tune.run("space.yaml", trials=6, concurrency=2, mlflow=False).best.score < 0.1
