"""ASHA with promotion, through the real controller and record."""

import math
import random
from collections import Counter

import pytest
import torch
from torch import nn

from tests.harness import resume, run_trial
from tests.search.test_winner import BOTH_MODES, replay, statuses
from tests.sweeps import journal, outcomes, saved_by, simulate, summary
from tune.check.plan import expected_epochs
from tune.reporting.terminal import is_news, of_end
from tune.storage.events import Ended, Proposed, Started, Trained
from tune.storage.record import Record


def turns(folder):
    return [event["number"] for event in journal(folder, "started")]


@BOTH_MODES
def test_a_trial_waits_until_it_is_in_the_top_third(tmp_path, mode, sign):
    firsts = [5, 4, 3, 1, 2, 0, 6, -1, -2]
    record = replay(
        tmp_path / "sweeps",
        [[sign * v] * 2 for v in firsts],
        mode=mode,
        asha={"adaptive": False},
        resumable=True,
    )
    # The third trial makes room for the first, and the sixth for the second. The seventh goes straight on.
    assert turns(tmp_path) == [0, 1, 2, 0, 3, 4, 5, 1, 6, 7, 8]
    assert [len(trial.epochs) for trial in record.state.trials] == [2, 2, 1, 1, 1, 1, 2, 1, 1]
    assert {trial.status for trial in record.state.trials} == {"completed", "stopped"}


def test_when_the_trials_run_out_the_best_goes_to_the_last_epoch(tmp_path):
    record = replay(tmp_path, [[2] * 27, [3] * 27], asha=True, resumable=True, score="last")
    assert statuses(record) == [("stopped", 1), ("completed", 27)]


def test_a_waiting_trial_takes_the_place_of_a_leader_that_diverges(tmp_path):
    curves = [[2, 2, 2], [9, 9, math.nan]]
    record = replay(tmp_path, curves, asha=True, resumable=True, checkpoints={"keep": 1})
    assert statuses(record) == [("completed", 3), ("diverged", 3)]
    assert saved_by(record.checkpoints(record.state.best)["best"]) == "0/1"


@pytest.mark.parametrize("settings", [{"resumable": False}, {"resumable": True, "asha": {"promote": False}}])
def test_without_a_whole_checkpoint_or_by_choice_trials_are_only_stopped(tmp_path, settings):
    record = replay(tmp_path / "sweeps", [[1, 1], [0, 0], [2, 2]], **{"asha": True} | settings)
    assert (statuses(record), turns(tmp_path)) == (
        [("completed", 2), ("stopped", 1), ("completed", 2)],
        [0, 1, 2],
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_in_any_order_the_pool_and_the_disk_stay_bounded_and_the_winner_is_whole(tmp_path, seed):
    rng = random.Random(seed)
    slots, pool, keep = rng.randint(1, 4), rng.randint(1, 3), rng.randint(1, 2)

    def curve(params, epoch):
        noise = random.Random(f"{params}/{epoch}").random()
        return math.nan if noise < 0.03 else round(params["x"] * epoch**0.5 + noise / 3, 1 + seed % 3)

    def watch(record, event):
        holders = {
            path.relative_to(record.folder.trials).parts[0] for path in record.folder.trials.rglob("*.pt")
        }
        assert len(holders) <= keep + len(record.state.unfinished)
        # Those that have earned a slot and are about to get one come on top of the pool.
        waiting = Counter(trial.pending_rung for trial in record.state.trials if trial.status == "waiting")
        assert seed % 3 < 2 or max(waiting.values(), default=0) <= pool + slots + 1

    settings = {
        "trials": rng.randint(1, 30),
        "epochs": 10,
        "asha": {"pool": pool},
        "checkpoints": {"keep": keep},
    }
    record = simulate(
        tmp_path, curve, resumable=True, slots=slots, listener=watch, seed=seed, sampler="random", **settings
    )

    state = record.state
    assert not state.unfinished and len(state.trials) == settings["trials"]
    assert all([done.epoch for done in t.epochs] == [*range(1, len(t.epochs) + 1)] for t in state.trials)
    assert saved_by(record.checkpoints(state.best)["best"]) == f"{state.best.number}/{state.best.best_epoch}"
    assert state.best.score == max(trial.score for trial in state.trials if trial.status == "completed")
    assert len(list(tmp_path.rglob("*.pt"))) == min(keep, len(state.ranked))


def test_waiting_trials_outlast_an_interruption_and_follow_a_change_of_asha(tmp_path):
    def run(name, **settings):
        curves, folder = [[2] * 3, [1] * 3, [0] * 3], tmp_path / name
        killed = replay(folder, curves, asha=True, resumable=True, crash_after=9)
        assert statuses(killed) == [("interrupted", 1)] * 2
        return statuses(replay(folder, curves, resumable=True, resume="last", **settings))

    assert run("same", asha=True) == run("plain", asha={"promote": False})
    assert run("again", asha=True) == [("completed", 3), ("stopped", 1), ("stopped", 1)]
    assert run("off", asha=False) == [("completed", 3)] * 3


def test_out_of_time_with_no_winner_the_best_waiting_trial_is_completed(tmp_path):
    settings = {"trials": None, "limits": {"time": 1e-9}, "score": "last", "epochs": 9}
    record = simulate(tmp_path / "sweeps", lambda p, e: p["x"], resumable=True, **settings)
    assert (statuses(record), summary(tmp_path)["status"]) == ([("completed", 9)], "completed")


def test_a_sweep_gives_up_on_an_error_in_every_trial_but_not_on_one_that_others_got_past(tmp_path):
    record = simulate(tmp_path, lambda p, epoch: {1: p["x"]}[epoch], resumable=True, trials=50)
    assert record.state.status == "failed" and len(record.state.finished) < 25
    leaders_fail = simulate(
        tmp_path,
        lambda p, epoch: p["x"] / (p["x"] < 0.7 or epoch < 4),
        resumable=True,
        trials=30,
        epochs=9,
        sampler="random",
    )
    assert leaders_fail.state.status == "completed"
    record = replay(tmp_path, [[1, 1], [], [], [], [2, 2]], asha=True, resumable=True)
    assert (record.state.status, record.state.best.number) == ("completed", 4)


def test_a_scheduler_that_is_made_after_its_optimizer_was_kept_does_not_reset_the_rate(tmp_path):
    def train(params, trial):
        model = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        trial.keep(model=model, optimizer=optimizer)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
        trial.keep(scheduler=scheduler)
        for _ in trial.epochs():
            trial.report({"score": optimizer.param_groups[0]["lr"]})
            optimizer.step()
            scheduler.step()

    waited = run_trial(train, tmp_path / "waited", rungs=(2,), can_pause=True, continues=False)
    assert resume(train, waited).curve("score") == run_trial(train, tmp_path).curve("score")[2:]


def test_a_loop_on_end_epoch_is_only_stopped(tmp_path):
    def train(params, trial):
        model = nn.Linear(1, 1)
        trial.keep(model=model, optimizer=(optimizer := torch.optim.SGD(model.parameters())))
        optimizer.step()
        trial.report({"score": 1})
        trial.end_epoch()

    run = run_trial(train, tmp_path, rungs=(1,), can_pause=True, continues=False)
    assert not run.epochs[0].resumable and "trial.end_epoch()" in run.warnings[0]


def test_the_terminal_has_one_line_for_each_time_that_a_trial_leaves_its_slot(tmp_path):
    shown = []

    def show(record, event):
        if isinstance(event, Ended) and is_news(record, event):
            shown.append(of_end(record, event))

    replay(tmp_path, [[2, 3], [1, 1]], asha=True, resumable=True, listener=show)
    assert shown == [
        "[1/2] trial 0 waits after 1 epoch: score 2.0000  i=0  (best so far)",
        "[2/2] trial 1 waits after 1 epoch: score 1.0000  i=1",
        "[2/2] trial 0 completed after 2 epochs: score 3.0000  i=0  (best so far)",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("promote", [True, False])
def test_the_preview_expects_the_epochs_that_sweeps_take(tmp_path, promote):
    settings = {
        "trials": 12,
        "epochs": 9,
        "sampler": "random",
        "asha": {"promote": promote},
        "resumable": True,
    }
    records = [simulate(tmp_path, lambda p, e: p["x"], seed=seed, **settings) for seed in range(15)]
    taken = sum(epochs for record in records for *_, epochs in outcomes(record)) / len(records)
    assert taken == pytest.approx(expected_epochs(records[0].config, 12), rel=0.1)


@pytest.mark.parametrize("keeps", [True, False])
def test_a_trial_may_wait_only_with_a_checkpoint(tmp_path, keeps):
    def train(params, trial):
        model = nn.Linear(1, 1)
        trial.keep(**{"model": model} if keeps else {})
        for epoch in trial.epochs():
            model.weight.data += 1
            trial.report({"score": -epoch})

    run = run_trial(train, tmp_path, rungs=(2,), can_pause=True, continues=False, checkpoint_every=9)
    assert (run.epochs[-1].checkpoint, run.epochs[-1].resumable) == (keeps, keeps)
    assert ["no checkpoint" in text and "promotes none" in text for text in run.warnings] == [True] * (
        not keeps
    )


def append(folder, events):
    Record(folder.path).journal.append(events)


def test_a_resume_that_settles_one_trial_does_not_end_another_twice(here):
    """Trial 2 was interrupted at its rung. When it begins to wait, it pushes trial 3 out of the pool."""
    settings = {"trials": 4, "asha": {"factor": 9, "pool": 3}, "resumable": True}
    folder = simulate(here, lambda params, epoch: 0, crash_after=1, **settings).folder
    for number in range(4):
        trained = Trained(number, 1, {"score": -number}, 1.0, resumable=True)
        waits = [Ended(number, "waiting")] * (number != 2)
        append(folder, [Proposed(number, {"x": number / 4}, "sampled"), Started(number, 0), trained, *waits])
    state = simulate(here, lambda params, epoch: 0, resume="last", **settings | {"trials": 9}).state
    ends = [event for event in state.applied if isinstance(event, Ended) and event.number == 3]
    assert [event.status for event in ends] == ["waiting", "stopped"]
    append(folder, ends[-1:])
    assert len(Record(folder.path).state.finished) == 9
