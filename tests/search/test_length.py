"""A searched training length: `epochs: ${params.epochs}`."""

import random

import pytest

from tests.launches import launch
from tests.sweeps import journal, outcomes, simulate, space_in, write_project
from tune.analysis.findings import findings_of
from tune.analysis.next_space import best_space, next_space
from tune.check.__main__ import check
from tune.check.plan import describe, expected_epochs
from tune.cli.arguments import Args
from tune.config import SweepConfig, load_space
from tune.errors import InputError
from tune.reporting.terminal import savings
from tune.storage.reruns import Reruns
from tune.train import train

X = {"uniform": [0, 1]}
SEARCHED = {"epochs": "${params.n}", "params": {"x": X, "n": {"choice": [1, 2, 3, 5, 12]}}, "trials": 30}


def rising(params, epoch):
    return params["x"] + epoch / 100


def space(params, epochs="${params.n}", words=(), **settings):
    return load_space(space_in("sweeps", epochs=epochs, params=params, **settings), words)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"asha": {"grace": 2}},
        {"asha": {"promote": False}},
        {"asha": False},
        {"scheduler": "median"},
        {"scheduler": {"type": "ray.tune.schedulers.ASHAScheduler", "grace_period": 1}},
        {"score": "last"},
    ],
    ids=str,
)
def test_a_trial_is_complete_at_its_own_last_epoch(tmp_path, settings):
    record = simulate(tmp_path, rising, resumable=True, slots=2, sampler="random", **SEARCHED, **settings)
    trials = record.state.trials
    for trial in trials:
        assert trial.max_epochs == trial.params["n"] >= trial.epoch
        assert trial.status == ("completed" if trial.epoch == trial.params["n"] else "stopped")
        assert all(
            rung < trial.params["n"] for rung in [*trial.paused_at, *(d.rung for d in trial.decisions)]
        )
    assert len({trial.epoch for trial in trials if trial.status == "completed"}) > 2
    assert record.state.best.score == max(trial.score for trial in trials if trial.can_win)


def test_trials_that_end_at_a_rung_take_no_place_there_and_can_win(tmp_path):
    params = {"x": X, "n": {"choice": [1, 3]}}
    record = simulate(
        tmp_path, lambda p, epoch: p["x"] + (p["n"] == 1), resumable=True, sampler="random",
        **SEARCHED | {"params": params},
    )  # fmt: skip
    long = [trial for trial in record.state.trials if trial.params["n"] == 3]
    assert max(long, key=lambda trial: trial.params["x"]).status == "completed"
    assert record.state.best.params["n"] == 1
    share = sum(3 - trial.epoch for trial in long) / sum(t.params["n"] for t in record.state.trials)
    assert f"saved {share:.0%} of the epochs" in savings(record)[0]


def test_a_reference_to_a_fixed_parameter_is_the_same_as_its_value(tmp_path):
    settings = {"params": {"x": X, "n": 9}, "trials": 12, "resumable": True, "sampler": "random"}
    plain = simulate(tmp_path / "a", rising, epochs=9, **settings)
    assert outcomes(simulate(tmp_path / "b", rising, epochs="${params.n}", **settings)) == outcomes(plain)


def test_a_resume_may_change_the_range_but_not_the_parameter(tmp_path):
    settings = SEARCHED | {"sampler": "random", "resumable": True, "asha": False}
    first = simulate(tmp_path, rising, crash_after=60, **settings)
    narrow = settings | {"params": {"x": X, "n": {"int": [2, 4]}}}
    record = simulate(tmp_path, rising, resume="last", **narrow)
    assert record.config.epochs == 4 and any(trial.params["n"] == 12 for trial in first.state.trials)
    assert [trial.epoch for trial in record.state.trials] == [t.params["n"] for t in record.state.trials]
    with pytest.raises(InputError, match=r"epochs: was \$\{params.n\}, is now 4"):
        simulate(tmp_path, rising, resume="last", **narrow | {"epochs": 4})


def test_best_and_next_keep_the_length(tmp_path):
    findings = findings_of(simulate(tmp_path, rising, sampler="random", **SEARCHED))
    best, following = (SweepConfig.from_data(make(findings)) for make in (best_space, next_space))
    assert (best.epochs, best.epochs_from) == (findings.choice.params["n"], "n")
    assert following.epochs_from == "n"


@pytest.mark.parametrize(
    ("params", "path", "longest"),
    [
        ({"n": {"int": [2, 7]}}, "n", 7),
        ({"n": {"logint": [1, 30], "default": 40}}, "n", 40),
        ({"n": {"uniform": [5, 21], "round": 5}}, "n", 20),
        ({"n": {"uniform": [2, 8], "step": 2.0}}, "n", 8),
        ({"a": {"choice": [{"n": 3}, {"n": {"choice": [4, {"int": [5, 6]}]}}]}}, "a.n", 6),
        ({"a": {"literal": {"n": 3}}}, "a.n", 3),
        ({"n": "${params.a.0}", "a": [{"int": [1, 5]}, 9]}, "n", 5),
    ],
)
def test_the_largest_value_is_the_sweeps_epochs(params, path, longest):
    config = space(params, f"${{params.{path}}}")
    assert (config.epochs, config.epochs_from) == (longest, path)
    stored = SweepConfig.from_stored(config.to_data())
    assert stored == config and stored.epochs == longest


@pytest.mark.parametrize(
    ("params", "settings", "message"),
    [
        ({"n": {"int": [0, 5]}}, {}, "params.n: .* can be 0"),
        ({"n": {"uniform": [1, 5]}}, {}, "can be 1.5"),
        ({"n": {"uniform": [1, 5], "round": 0.5}}, {}, "can be 1.5"),
        ({"n": {"choice": [3, None]}}, {}, "can be null"),
        ({"n": True}, {}, "can be true"),
        ({"n": {"a": X}}, {}, "whole number"),
        ({"n": {"int": [1, 5], "default": 0}}, {}, "can be 0"),
        ({"n": {"int": [1, 5]}}, {"first_trials": [{"n": -1}]}, "first_trials.0: .* can be -1"),
        ({"nn": 3}, {}, "names no parameter"),
        ({"choice": [{"n": 3}, {"m": 3}]}, {}, "only in some branches"),
        ({"n": "${epochs}"}, {}, "loop"),
        ({"n": 3}, {"epochs": "${params.n}0"}, "expected a whole number"),
        ({"epochs": 3}, {"epochs": {"int": [1, 5]}}, r"write epochs: \$\{params.epochs\}"),
    ],
)
def test_what_is_no_length_is_refused(params, settings, message):
    with pytest.raises(InputError, match=message):
        space(params, **settings)


def test_a_distribution_under_epochs_becomes_a_parameter_that_others_can_refer_to():
    config = space({"T_max": "${epochs}"}, {"int": [2, 9]})
    drawn = [config.params.sample(random.Random(seed)) for seed in range(20)]
    assert config.epochs == 9 and len({params["epochs"] for params in drawn}) > 3
    assert all(params["T_max"] == params["epochs"] for params in drawn)


@pytest.mark.parametrize(
    ("word", "epochs", "path"),
    [("epochs=3", 3, None), ("params.epochs=20", 20, "epochs"), ("epochs={choice: [4, 2]}", 4, "epochs")],
)
def test_the_length_can_be_overridden(word, epochs, path):
    config = space({"T_max": "${epochs}"}, {"int": [2, 9]}, [word])
    assert (config.epochs, config.epochs_from, config.params.defaults()["T_max"]) == (epochs, path, epochs)


@pytest.mark.parametrize(
    ("name", "warns"), [("epochs", True), ("trainer.max_epochs", True), ("warmup_epochs", False)]
)
def test_a_searched_length_that_a_fixed_epochs_cuts_off_is_warned_of(name, warns):
    params = {name: {"choice": [5, 20]}}
    assert any(f"${{params.{name}}}" in text for text in space(params, 10).warnings) == warns
    assert not space(params, 20).warnings and not space(params, f"${{params.{name}}}").warnings


def test_the_plan_counts_each_trials_own_epochs(tmp_path):
    grid = space({"n": {"choice": [2, 10]}, "x": {"int": [1, 3]}}, asha=False, trials=6)
    assert "Epochs     about 36" in describe(grid, 0)
    settings = SEARCHED | {"trials": 100, "sampler": "random"}
    record = simulate(tmp_path, rising, resumable=True, **settings)
    trained = sum(trial.epoch for trial in record.state.trials)
    assert expected_epochs(record.config, 100) == pytest.approx(trained, rel=0.2)


def test_reruns_train_each_trial_to_its_own_end(here):
    settings = SEARCHED | {"trials": 20, "confirm": {"top": 2, "seeds": 2}, "audit": {"trials": 6}}
    record, jobs = launch(
        here, lambda params, epoch, seed: rising(params, epoch), sampler="random", **settings
    )
    runs = [run for run in Reruns(record).state.trials if run.origin != "test"]
    assert {run.origin for run in runs} == {"confirm", "audit"}
    assert all((run.status, run.epoch) == ("completed", run.params["n"]) for run in runs)
    assert all(job.epochs.objective.epochs == job.trial.params["n"] for job in jobs)
    assert findings_of(record).audit.agreement[1] > 0.9


LOOP = """
def train(params, trial):
    for epoch in trial.epochs():
        trial.report({"score": epoch / trial.max_epochs + params["x"], "length": trial.max_epochs})
    if trial.evaluating:
        trial.report({"length": trial.max_epochs})
"""


def test_the_trainable_is_told_its_length_and_need_not_read_it(here, capsys):
    params = {"x": X, "n": {"int": [1, 9], "default": 1}}
    write_project(here, LOOP, params, epochs="${params.n}")
    assert check(Args(["space=space.yaml", "run=true"])) == 0
    assert train(Args(["space=space.yaml", "params.n=4", "params.x=0"])) == 0
    printed = "".join(capsys.readouterr())
    assert "score 1.5" in printed and "epoch 4/4  score 1.0000  length 4" in printed
    assert "never read" not in printed


def test_the_built_in_loop_fits_its_schedule_to_the_length(here):
    params = {
        "model": {"type": "tests.loop.toy.linear"},
        "data": {name: {"type": "tests.loop.toy.points", "rows": 16} for name in ("train", "val")},
        "optimizer": {"type": "SGD", "lr": 0.1},
        "scheduler": {"type": "CosineAnnealingLR"},
    }
    settings = {"trainable": "tune.fit", "metric": "val/loss", "mode": "min"}
    write_project(here, "", params, epochs={"int": [2, 9], "default": 2}, **settings)
    assert train(Args(["space=space.yaml"])) == 0
    assert [event["values"]["lr"] for event in journal(here, "trained")] == pytest.approx([0.1, 0.05])
