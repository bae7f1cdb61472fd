"""`repeats`, alone and with the other ways to put a question."""

import math
import random
from collections import Counter
from statistics import fmean, stdev

import pytest

import tune
from tests.launches import launch
from tests.simulation import Reject
from tests.sweeps import saved_by, simulate

GRID = {"params": {"x": {"int": [0, 11]}}, "sampler": "grid", "trials": 12}


def noisy(params, epoch, seed):
    return params["x"] + random.Random(f"{params}/{seed}").gauss(0, 0.3) - abs(epoch - 2)


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_a_score_is_the_mean_over_seeds_and_a_trial_is_still_one_configuration(here, capsys, mode, sign):
    record, jobs = launch(
        here, lambda *at: sign * noisy(*at), repeats=3, seed=5, asha=False, mode=mode, **GRID
    )
    assert [(job.trial.number, job.trial.repeat, job.trial.seed) for job in jobs] == [
        (number, repeat, 5 + repeat) for number in range(12) for repeat in range(3)
    ]
    result = tune.load(record.folder.path)
    for trial in result.trials:
        scores = [sign * noisy(trial.params, 2, seed) for seed in (5, 6, 7)]
        assert (trial.status, trial.repeat_scores) == ("completed", scores)
        assert (trial.score, trial.spread) == pytest.approx((fmean(scores), stdev(scores)))
    out, best = capsys.readouterr().out, result.best
    assert f"Best of 12: trial 11, score {best.score:.4f} ± {best.spread:.4f} over 3 repeats" in out
    assert "is ahead in 3 of 3 repeats" in out
    kept = sorted(path.relative_to(best.folder).as_posix() for path in best.folder.rglob("*.pt"))
    assert kept == ["best.pt", "repeats/1/best.pt", "repeats/2/best.pt"] and len([*here.rglob("*.pt")]) == 9
    assert result.curves().loc[(11, 2, 2), "score"] == best.repeat_scores[2]
    assert result.dataframe().loc[11, ["spread", "repeats"]].tolist() == [best.spread, 3]


@pytest.mark.parametrize("scheduler", ["asha", "median", {"type": "asha", "promote": False}], ids=str)
@pytest.mark.parametrize("epochs", [1, 9])
def test_weak_ones_are_dropped_and_a_lucky_seed_does_not_win(tmp_path, scheduler, epochs):
    def curve(job, epoch):
        return (
            job.trial.params["x"]
            + epoch
            + 3 * (job.trial.params["x"] == 10 and not job.trial.repeat)
            - job.trial.repeat
        )

    settings = GRID | {"sampler": "random", "scheduler": scheduler, "epochs": epochs}
    record = simulate(tmp_path, curve, by_job=True, repeats=4, resumable=True, **settings)
    state = record.state
    assert state.best.params["x"] == 11 and len(state.ranked) >= 2
    assert all(trial.repeats_done == 4 for trial in state.ranked)
    dropped = [trial for trial in state.trials if trial.status == "stopped"]
    assert len(dropped) >= 4 and all(trial.repeats_done < 4 and not trial.can_win for trial in dropped)


def test_one_with_fewer_repeats_cannot_win_whatever_its_score(tmp_path):
    record = simulate(
        tmp_path,
        lambda job, e: job.trial.params["x"] - 99 * job.trial.repeat,
        by_job=True,
        repeats=2,
        resumable=True,
        **GRID,
    )
    assert record.state.best.repeats_done == 2
    assert max(trial.score for trial in record.state.trials) > record.state.best.score


def test_a_bad_end_of_any_repeat_is_the_trials_end(tmp_path):
    def curve(job, epoch):
        late = job.trial.params["x"] if job.trial.repeat == 1 else 0
        if late == 1:
            raise Reject("this fold has no such class")
        return {
            "score": math.nan if late == 2 else job.trial.params["x"],
            "ms": 1 / (late - 3) if late != 4 else 9,
        }

    settings = GRID | {"trials": 5, "asha": False, "constraints": {"ms": {"max": 5}}}
    state = simulate(tmp_path, curve, by_job=True, repeats=3, **settings).state
    assert [trial.status for trial in state.trials] == [
        "completed",
        "rejected",
        "diverged",
        "failed",
        "infeasible",
    ]
    assert [len(trial.trainings) for trial in state.trials] == [3, 2, 2, 2, 2] and state.best.number == 0
    assert [saved_by(path) for path in tmp_path.rglob("*.pt")] == ["0/1"] * 3


def test_confirmation_and_audit_run_every_fold_and_confirmation_uses_no_seed_again(here):
    record, jobs = launch(
        here, noisy, repeats=2, confirm={"top": 1, "seeds": 2}, audit={"trials": 1}, resumable=True, **GRID
    )
    reruns = [(job.trial.repeat, job.trial.seed) for job in jobs if job.kind != "trial"]
    assert reruns == [(0, 2), (1, 3), (0, 4), (1, 5), (0, 0), (1, 1), (0, 0)] and jobs[-1].trial.evaluating
    assert record.state.status == "completed"


def test_repeats_that_all_score_alike_get_a_warning(here, capsys):
    launch(here, lambda params, epoch, seed: params["x"], repeats=2)
    assert "Warning: each trial's repeats scored alike" in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    [{"repeats": 3}, {"constraints": {"ms": {"max": 4}}}, {"objectives": {"score": "max", "ms": "min"}}],
    ids=str,
)
def test_a_resume_cannot_change_the_question(tmp_path, change):
    settings = {"repeats": 2, "constraints": {"ms": {"max": 5}}}
    simulate(tmp_path, lambda p, epoch: {"score": 1, "ms": 1}, **settings)
    with pytest.raises(tune.InputError, match=f"{next(iter(change))}: was"):
        simulate(tmp_path, None, resume="last", **settings | change)


EVERYTHING = {
    "params": {"x": {"int": [1, 30], "default": 6}, "y": {"int": [1, 3], "default": 2}},
    "objectives": {"score": "max", "size": "min"},
    "constraints": {"ms": {"max": 24}},
    "require": ["x % y == 0"],
    "sampler": {"n_startup_trials": 7},
    "checkpoints": {"keep": 1, "front": 3},
    "repeats": 2,
    "trials": 9,
    "resumable": True,
    "by_job": True,
}


def of_everything(job, epoch):
    x = job.trial.params["x"]
    if job.trial.number == 3:
        raise Reject("the fourth")
    return {
        "score": noisy(job.trial.params, epoch, job.trial.seed) / job.trial.params["y"],
        "size": x,
        "ms": x + epoch,
    }


@pytest.mark.slow
def test_all_at_once_a_crash_changes_nothing(tmp_path):
    def result(record):
        files = {
            str(p.relative_to(record.folder.path)): saved_by(p) for p in record.folder.path.rglob("*.pt")
        }
        epochs = Counter(
            (e.number, e.repeat, e.epoch) for t in record.state.trials for r in t.trainings for e in r.epochs
        )
        return record.summary() | {"seconds": 0}, files, epochs

    whole = simulate(tmp_path / "whole", of_everything, **EVERYTHING)
    assert {trial.status for trial in whole.state.trials} == {
        "completed",
        "stopped",
        "rejected",
        "infeasible",
    }
    for events in range(1, len(whole.folder.journal.read_text().splitlines()), 3):
        simulate(tmp_path / str(events), of_everything, crash_after=events, **EVERYTHING)
        resumed = simulate(tmp_path / str(events), of_everything, resume="last", **EVERYTHING)
        assert result(resumed) == result(whole), events
