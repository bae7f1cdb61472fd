import json
import math
import random

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from tests.harness import resume, run_trial


def counter(trial):
    """A model whose one weight the test sets."""
    model = nn.Linear(1, 1, bias=False)
    trial.keep(model=model)
    return model.weight.data


def weight(run, epoch):
    return run.checkpoint(epoch)["model"]["weight"].item()


def noisy(params, trial):
    model = trial.prepare(nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 1)))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    trial.keep(model=model, optimizer=optimizer, scheduler=scheduler)
    trial.state["steps"] = 0
    for _ in trial.epochs():
        loss = model(torch.randn(16, 4) + random.random() + np.random.rand()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        trial.state["steps"] += 1
        trial.report({"score": loss, "steps": trial.state["steps"]})


def test_the_last_value_counts_and_weighted_values_add_up(tmp_path):
    def train(params, trial):
        for epoch in trial.epochs():
            for i in range(15):
                trial.report({"score": epoch + i})
            trial.report({"mean": torch.tensor([1.0])}, weight=3)
            trial.report({"mean": np.float32(5)}, weight=torch.tensor(1))
            trial.report({"mean": math.nan}, weight=0)

    run = run_trial(train, tmp_path)
    assert run.curve("score") == [15, 16, 17]
    assert run.curve("mean") == [2, 2, 2]


def test_a_tensor_that_changes_after_its_report_counts_as_reported(tmp_path):
    def train(params, trial):
        total = torch.zeros(())
        for _ in range(3000):
            trial.report({"score": total.add_(1)}, weight=1)

    assert run_trial(train, tmp_path).curve("score") == [1500.5]


def test_a_verdict_ends_the_loop_and_the_code_after_it_runs(tmp_path):
    seen = []

    def train(params, trial):
        for epoch in trial.epochs():
            seen.append(epoch)
            trial.report({"score": 1})
        seen.append("after")

    run = run_trial(train, tmp_path, epochs=9, rungs=(3,), continues=False)
    assert seen == [1, 2, 3, "after"]
    assert run.decisions_asked == [3]


def test_a_halt_runs_finally_blocks_but_not_the_code_after_the_loop(tmp_path):
    seen = []

    def train(params, trial):
        try:
            for epoch in trial.epochs():
                seen.append(epoch)
            seen.append("after")
        except Exception:
            seen.append("caught")
        finally:
            seen.append("finally")

    assert run_trial(train, tmp_path, halt_after=2).exited.how == "halted"
    assert seen == [1, 2, "finally"]


@pytest.mark.parametrize("name", ["score", "train/loss"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_divergence_ends_the_loop_at_once(tmp_path, name, bad):
    def train(params, trial):
        value = counter(trial)
        for epoch in trial.epochs():
            value.fill_(bad if epoch == 2 and name != "score" else epoch)
            trial.report({"score": 0.1, "other": math.nan} | ({name: bad} if epoch == 2 else {}))

    assert [done.checkpoint for done in run_trial(train, tmp_path, epochs=9).epochs] == [True, False]


@pytest.mark.parametrize(
    ("keeps", "scored", "epochs"), [(True, True, 3), (True, False, 3), (False, True, 3), (False, False, 1)]
)
def test_a_loss_that_overflows_is_no_divergence_while_the_metric_and_the_weights_are_finite(
    tmp_path, keeps, scored, epochs
):
    def train(params, trial):
        if keeps:
            counter(trial)
        for _ in trial.epochs():
            trial.report({"train/loss": math.nan} | ({"score": 1} if scored else {}))

    assert len(run_trial(train, tmp_path).epochs) == epochs


def test_an_evaluation_before_any_training_is_not_judged(tmp_path):
    def train(params, trial):
        value = counter(trial)
        while True:
            trial.report({"score": value})
            if not trial.end_epoch():
                break
            value += 1

    run = run_trial(train, tmp_path, epochs=9, rungs=(1, 3), continues=False)
    assert ([done.trained for done in run.epochs], run.decisions_asked) == ([False, True], [2])


def test_the_checkpoint_holds_the_weights_as_they_were_at_the_break(tmp_path):
    def train(params, trial):
        value = counter(trial)
        for epoch in trial.epochs():
            value.fill_(epoch)
            trial.report({"score": epoch})
            if epoch == 2:
                break
        value.fill_(99)
        trial.report({"score": 99})

    run = run_trial(train, tmp_path, epochs=9)
    assert run.curve("score") == [1, 2]
    assert weight(run, 2) == 2
    assert run.epochs[-1].last
    assert run.warnings == ["score was reported after the loop, where it is not scored."]


def test_an_epoch_that_raises_is_not_recorded(tmp_path):
    def train(params, trial):
        for epoch in trial.epochs():
            trial.report({"score": 1 / (2 - epoch)})

    run = run_trial(train, tmp_path, may_fail=True)
    assert len(run.epochs) == 1
    assert run.exited.error == "ZeroDivisionError: division by zero"
    assert "1 / (2 - epoch)" in run.exited.traceback
    assert "attempt.py" not in run.exited.traceback
    assert "ZeroDivisionError" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize("report_first", [True, False])
def test_reporting_before_training_is_warned_of(tmp_path, report_first):
    def train(params, trial):
        value = counter(trial)
        for _ in trial.epochs():
            value += 0 if report_first else 1
            trial.report({"score": 1})
            value += 1 if report_first else 0

    warnings = run_trial(train, tmp_path).warnings
    assert any("checkpoint is not what was scored" in text for text in warnings) == report_first


def test_a_function_with_no_loop_is_one_epoch(tmp_path):
    def train(params, trial):
        counter(trial).fill_(7)
        trial.report({"score": 1})

    run = run_trial(train, tmp_path)
    assert [(done.epoch, done.last) for done in run.epochs] == [(1, True)]
    assert weight(run, 1) == 7


@pytest.mark.parametrize(("wanted", "expected"), [(2, [1, 2]), (5, [1, 2, 3])])
def test_end_epoch_serves_a_framework_that_owns_the_loop(tmp_path, wanted, expected):
    def train(params, trial):
        for _ in range(wanted):
            trial.report({"score": trial.epoch})
            if not trial.end_epoch():
                break

    assert run_trial(train, tmp_path).curve("score") == expected


def test_reports_outside_the_loop_are_shown_but_not_scored(tmp_path):
    def train(params, trial):
        trial.report({"score": 100}, weight=1)
        for epoch in trial.epochs():
            trial.report({"score": 1}, weight=1)
            trial.log({"lr": torch.tensor(0.5)}, step=10 * epoch)

    run = run_trial(train, tmp_path, epochs=2)
    assert run.curve("score") == [1, 1]
    assert run.steps == [("score", 0, 100), ("lr", 10, 0.5), ("lr", 20, 0.5)]


def test_a_resumed_trial_repeats_exactly(tmp_path):
    whole = run_trial(noisy, tmp_path / "whole", epochs=5)
    first = run_trial(noisy, tmp_path / "parts", epochs=5, halt_after=2)
    second = resume(noisy, first)
    assert [done.values for done in first.epochs + second.epochs] == [done.values for done in whole.epochs]
    torch.testing.assert_close(second.checkpoint(5)["model"], whole.checkpoint(5)["model"], rtol=0, atol=0)


def test_epochs_after_the_checkpoint_are_trained_again_but_not_recorded_again(tmp_path):
    whole = run_trial(noisy, tmp_path, epochs=5)
    again = run_trial(noisy, tmp_path, epochs=5, checkpoint=whole.path(1), recorded_epochs=3)
    assert [(done.epoch, done.values) for done in again.epochs] == [
        (d.epoch, d.values) for d in whole.epochs[3:]
    ]


def test_sparse_checkpoints_still_cover_the_best_the_named_and_the_last(tmp_path):
    def train(params, trial):
        counter(trial)
        for epoch in trial.epochs():
            trial.report({"score": -abs(epoch - 2)})
            if epoch == 5:
                trial.save("fifth")

    run = run_trial(train, tmp_path, epochs=7, checkpoint_every=4)
    assert [done.epoch for done in run.epochs if done.checkpoint] == [1, 2, 4, 5, 7]
    assert run.epochs[4].saved == ("fifth",)


def test_evaluation_loads_the_checkpoint_and_trains_nothing(tmp_path):
    def train(params, trial):
        value = counter(trial)
        for epoch in trial.epochs():
            value.fill_(epoch)
            trial.state["classes"] = {"cat": np.int64(epoch)}
        if trial.evaluating:
            trial.report({"weight": value, "cat": trial.state["classes"]["cat"], "epoch": trial.epoch})

    checkpoint = run_trial(train, tmp_path).path(2)
    run = run_trial(train, tmp_path, checkpoint=checkpoint, evaluating=True)
    assert (run.epochs, run.exited.values) == ([], {"weight": 2, "cat": 2, "epoch": 2})

    def renamed(params, trial):
        trial.keep(models=nn.Linear(1, 1))

    run = run_trial(renamed, tmp_path, checkpoint=checkpoint, evaluating=True, may_fail=True)
    assert "the checkpoint holds model, but trial.keep was given models" in run.exited.error


def test_a_checkpoint_has_no_compile_prefix_at_any_depth(tmp_path):
    def train(params, trial):
        inner = torch.compile(nn.Linear(1, 1), backend="eager")
        trial.keep(model=torch.compile(nn.ModuleDict({"module": inner}), backend="eager"))

    run = run_trial(train, tmp_path)
    assert list(run.checkpoint(1)["model"]) == ["module.weight", "module.bias"]
    run_trial(train, tmp_path, checkpoint=run.path(1), evaluating=True)


def test_parameters_that_were_never_read_are_named(tmp_path):
    def train(params, trial):
        assert (
            params["a"] == params.get("b") == params["nested"].pop("c") == (lambda e: e)(**params["spread"])
        )

    params = {"a": 1, "b": 1, "nested": {"c": 1, "d": 1}, "spread": {"e": 1}, "f": [1]}
    assert run_trial(train, tmp_path, params).exited.unread == ("nested.d", "f")
    assert params["nested"] == {"c": 1, "d": 1}


def test_params_can_be_stored_like_any_dict(tmp_path):
    given = {"a": {"b": [1, None]}}

    def train(params, trial):
        torch.save(params, tmp_path / "params.pt")
        assert torch.load(tmp_path / "params.pt", weights_only=True) == given
        assert yaml.safe_load(yaml.safe_dump(params)) == yaml.safe_load(yaml.dump(params)) == given
        assert json.loads(json.dumps(params)) == params.copy() == given

    assert run_trial(train, tmp_path, given).exited.unread == ()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda trial: trial.report({"a": torch.ones(3)}), "has the shape (3,)"),
        (lambda trial: trial.report({"a": "0.5"}), "must be a number"),
        (lambda trial: trial.report(0.5), "takes a dict"),
        (lambda trial: trial.keep(step=3), 'trial.state["step"]'),
        (lambda trial: trial.save("../x"), "becomes a file's"),
        (lambda trial: (trial.epochs(), trial.epochs()), "once"),
        (lambda trial: (counter(trial), trial.state.update(f=print)), "trial.state['f'] holds a builtin"),
    ],
)
def test_misuse_says_what_to_write(tmp_path, mistake, advice):
    assert advice in run_trial(lambda params, trial: mistake(trial), tmp_path, may_fail=True).exited.error
