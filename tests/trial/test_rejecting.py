"""How a trainable refuses a configuration, and values that it reports only once."""

import contextlib

import optuna
import pytest
import torch

from tests.harness import resume, run_trial
from tune.config.command import RUNNER
from tune.protocol.job import Command
from tune.scoring.objective import Constraint, Objective, RunningScore


def judged_by_size():
    return RunningScore(
        Objective("score", "max", 3, others={"size": "min"}, constraints=[Constraint("ms", 0, 9)])
    )


def rejects(params, trial):
    with contextlib.suppress(Exception):
        trial.reject("too wide")


def rejects_later(params, trial):
    for epoch in trial.epochs():
        if epoch == 2:
            trial.reject("too slow")
        trial.report({"score": 1})


def prunes(params, trial):
    raise optuna.TrialPruned


@pytest.mark.parametrize(
    ("train", "reason", "epochs"),
    [
        (rejects, "too wide", 0),
        (rejects_later, "too slow", 1),
        (prunes, "the trainable raised TrialPruned", 0),
    ],
)
def test_each_way_to_refuse_is_a_rejection(tmp_path, train, reason, epochs):
    run = run_trial(train, tmp_path, may_fail=True)
    assert (run.exited.how, run.exited.error, run.exited.traceback) == ("rejected", reason, None)
    assert len(run.epochs) == epochs and f"rejected: {reason}" in (tmp_path / "log.txt").read_text()


def trains_and_forgets_to_report(params, trial):
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()


@pytest.mark.parametrize("train", [trains_and_forgets_to_report, lambda params, trial: 0.93])
def test_a_script_that_was_not_ported_is_no_rejection(tmp_path, train):
    run = run_trial(train, tmp_path)
    assert run.exited.how == "returned" and not run.exited.did_nothing
    assert run_trial(lambda params, trial: None, tmp_path).exited.did_nothing


def test_what_is_reported_before_the_loop_counts_for_each_epoch_also_after_a_resume(tmp_path):
    def train(params, trial):
        trial.keep(model=torch.nn.Linear(1, 1))
        trial.report({"size": 7, "ms": 2, "other": 1})
        for epoch in trial.epochs():
            trial.report({"score": epoch})

    first = run_trial(train, tmp_path, running_score=judged_by_size(), halt_after=1)
    epochs = first.epochs + resume(train, first).epochs
    assert [done.values for done in epochs] == [{"score": n, "size": 7, "ms": 2} for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("before", "sizes"),
    [({"size": 7, "ms": 1}, [7, 5, None]), ({"size": 7, "ms": 1, "score": 0}, [None, 5, None])],
)
def test_a_value_is_not_carried_past_a_newer_one_nor_from_an_untrained_evaluation(tmp_path, before, sizes):
    def train(params, trial):
        trial.report(before)
        for epoch in trial.epochs():
            trial.report({"score": epoch} | ({"size": 5} if epoch == 2 else {}))

    run = run_trial(train, tmp_path, running_score=judged_by_size())
    assert [done.values.get("size") for done in run.epochs] == sizes


def test_a_command_may_print_its_size_once_and_is_told_its_repeat(tmp_path):
    script = "echo size=7; for n in 1 2 3; do echo score=$n ms=$0; done"
    command = Command(["sh", "-c", script, "${trial.repeat}"])
    run = run_trial(RUNNER, tmp_path, command=command, repeat=2, running_score=judged_by_size())
    assert [done.values for done in run.epochs] == [{"score": n, "size": 7, "ms": 2} for n in (1, 2, 3)]
    assert run.warnings[0] == "size was printed only with the first score, so it counts for each epoch."


@pytest.mark.parametrize(("reads", "warns"), [(None, True), ("seed", False), ("repeat", False)])
def test_a_fixed_seed_under_repeats_gets_a_warning_unless_they_are_folds(tmp_path, reads, warns):
    def train(params, trial):
        torch.manual_seed(1)
        trial.report({"score": getattr(trial, reads or "number")})

    score = RunningScore(Objective("score", "max", 1, repeats=3))
    run = run_trial(train, tmp_path, running_score=score, varies_seed=True)
    assert any("and repeats cannot vary it" in warning for warning in run.warnings) == warns


def test_a_value_that_a_command_prints_after_the_metric_belongs_to_that_epoch(tmp_path):
    script = "for n in 1 2 3; do echo size=$n; echo score=$n; echo ms=$n; done"
    run = run_trial(RUNNER, tmp_path, command=Command(["sh", "-c", script]), running_score=judged_by_size())
    assert [done.values for done in run.epochs] == [{"score": n, "size": n, "ms": n} for n in (1, 2, 3)]


def test_a_value_that_a_command_prints_only_later_is_not_waited_for(tmp_path):
    script = "echo score=1 size=1; echo score=2 size=1; echo ms=3; echo score=3 size=1"
    run = run_trial(RUNNER, tmp_path, command=Command(["sh", "-c", script]), running_score=judged_by_size())
    assert [done.values.get("ms") for done in run.epochs] == [None, None, 3]


def test_a_constant_also_holds_for_a_loop_on_end_epoch_and_a_value_of_epoch_1_does_not(tmp_path):
    def train(params, trial):
        trial.report({"size": 7})
        going_on = True
        while going_on:
            trains_and_forgets_to_report(params, trial)
            trial.report({"ms": 2} if trial.epoch == 1 else {})
            trial.report({"score": trial.epoch})
            going_on = trial.end_epoch()

    run = run_trial(train, tmp_path, running_score=judged_by_size())
    assert (run.curve("size"), run.curve("ms")) == ([7, 7, 7], [2])


def test_an_untrained_score_is_never_carried_into_an_epoch(tmp_path):
    def train(params, trial):
        trial.report({"size": 7})
        trial.report({"score": -1})
        for epoch in trial.epochs():
            trial.report({"score": epoch} if epoch > 1 else {"loss": 1})

    run = run_trial(train, tmp_path, running_score=judged_by_size())
    assert (run.curve("size"), run.curve("score")) == ([7, 7], [2, 3])
