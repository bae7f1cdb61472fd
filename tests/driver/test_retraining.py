"""Trials that train again: for a lost checkpoint, or because they cannot resume."""

import json
import re
import shutil

import pytest
import torch

import tune
from tests.launches import launch
from tests.sweeps import Crash, outcomes, saved_by, simulate, write_project
from tune.backends.local import LocalBackend
from tune.cli.arguments import Args
from tune.driver.evaluation import find_checkpoint
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.report import report
from tune.reporting.view import View
from tune.storage.checkpoints import is_whole
from tune.storage.events import Restarted, Trained
from tune.storage.recorder import Recorder


def curve(params, epoch, seed=0):
    return params["x"] - abs(epoch - 2)


def cut(path):
    """Under this name only, as a copy that broke off would leave it."""
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[: len(content) // 2])


def delete(path):
    path.unlink()


def kept(record):
    names = {str(path.relative_to(record.folder.path)): path for path in record.folder.path.rglob("*.pt")}
    return {re.sub(r"epochs-\d+", "epochs", name): saved_by(path) for name, path in names.items()}


def test_a_checkpoint_that_is_cut_at_any_byte_is_not_whole(tmp_path):
    torch.save({"model": torch.ones(8)}, path := tmp_path / "best.pt")
    assert is_whole(path)
    with path.open("r+b", buffering=0) as file:
        for size in reversed(range(path.stat().st_size)):
            file.truncate(size)
            assert not is_whole(path)


@pytest.mark.parametrize("harm", [cut, delete])
@pytest.mark.parametrize(
    ("lost", "start"),
    [
        (["epochs/0004.pt"], 2),
        (["epochs/0002.pt"], 4),
        (["best.pt"], 4),
        (["epochs/0002.pt", "best.pt"], None),
        (["epochs/0002.pt", "epochs/0004.pt", "best.pt"], None),
    ],
)
def test_an_interrupted_trial_goes_back_to_what_is_whole(tmp_path, harm, lost, start):
    def interrupted(params, epoch, seed):
        if epoch == 5:
            raise KeyboardInterrupt
        return curve(params, epoch)

    settings = {"trials": 1, "epochs": 6, "asha": False, "sampler": "random"}
    folder = launch(tmp_path, interrupted, **settings)[0].folder.trial(0)
    for name in lost:
        harm(folder.path / name)
    jobs, warnings = [], []
    record = simulate(
        tmp_path, lambda job, epoch: jobs.append(job) or curve(job.trial.params, epoch),
        by_job=True, resume="last", warn=warnings.append, **settings,
    )  # fmt: skip
    assert {job.files.checkpoint for job in jobs} == {start and folder.epoch_checkpoint(start)}
    assert [done.epoch for done in record.state.trials[0].epochs] == [1, 2, 3, 4, 5, 6]
    assert kept(record) == {"trials/0000/best.pt": "0/2"}
    place = "checkpoint of epoch 2" if start else "start"
    said = f"is {'damaged' if harm is cut else 'gone'}. Trial 0 goes back to its {place}"
    assert [said in warning for warning in warnings] == [True] * (start != 4)


QUESTIONS = {
    "one score": {},
    "a spent budget": {"limits": {"target": 0}},
    "repeats": {"repeats": 2},
    "a front": {"objectives": {"score": "max", "size": "min"}},
    "confirm": {"confirm": {"top": 2, "seeds": 2}},
}


@pytest.mark.parametrize("harm", [cut, delete])
@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_the_winners_checkpoint_is_trained_again_by_a_resume(here, capsys, harm, question):
    def values(params, epoch, seed):
        return {"score": curve(params, epoch), "size": params["x"]}

    settings = {"sampler": "random", "trials": 3, **question}
    before, _ = launch(here, values, **settings)
    whole, winners = kept(before), before.state.front
    for trial in winners:
        harm(before.folder.trial(trial.number).checkpoint())
        shutil.rmtree(before.folder.trial(trial.number).working_checkpoints, ignore_errors=True)
    if "confirm" in question:  # meanwhile that of a fresh seed stands in
        assert "reruns" in tune.load(before.folder.path).best.checkpoint.parts
    else:
        assert tune.load(before.folder.path).best.checkpoint is None
        with pytest.raises(
            tune.InputError, match=r"best.pt is (damaged|gone). To train it again: .* resume="
        ):
            find_checkpoint(before)
        capsys.readouterr()
        report(Args([f"sweep={before.folder.path}"]))
        assert "A resume trains it again" in capsys.readouterr().out

    after, jobs = launch(here, values, resume="last", **settings)
    assert [job.trial.number for job in jobs] == [trial.number for trial in winners]
    assert (kept(after), outcomes(after), after.state.status) == (whole, outcomes(before), "completed")
    err = capsys.readouterr().err
    assert "goes back to its start, and trains up to epoch" in err
    assert not launch(here, values, resume="last", **settings)[1]


def test_one_that_is_deleted_during_the_sweep_is_back_at_its_end(tmp_path):
    def listener(record, event):
        if isinstance(event, Trained) and event.number == 1:
            shutil.rmtree(record.folder.trial(0).path, ignore_errors=True)

    settings = {"sampler": "grid", "params": {"x": {"choice": [9, 1]}}}
    assert kept(simulate(tmp_path, curve, listener=listener, **settings))["trials/0000/best.pt"] == "0/2"


def test_a_winner_that_scores_worse_when_it_is_trained_again_gives_way(here):
    settings = {"sampler": "grid", "params": {"x": {"choice": [9, 5]}}, "asha": False}
    record, _ = launch(here, lambda params, *_: params["x"], **settings)
    delete(record.folder.trial(0).checkpoint())
    launch(here, lambda *_: 1, resume="last", **settings)
    result = tune.load(record.folder.path)
    assert [trial.score for trial in result.trials] == [1, 5] and result.best.number == 1
    assert all(trial.checkpoint for trial in result.trials)


def noisy(luck, stop_at=None):
    """A training whose values, files and checkpoints all tell which one it was."""

    def run(job, epoch):
        if epoch == stop_at:
            raise Crash
        job.files.folder.files.mkdir(exist_ok=True)
        with (job.files.folder.files / "notes").open("a") as notes:
            print(luck + epoch, file=notes)
        return luck + epoch

    return run


AS_COMMAND = {
    "metric": "acc",
    "trainable": None,
    "command": "true",
    "trials": 1,
    "epochs": 4,
    "asha": False,
    "by_job": True,
}


def state_of(record):
    """After what `tune.report` or a resume does first."""
    Recorder(record).tidy()
    (trial,) = record.state.trials
    notes = [*map(float, (record.folder.trial(0).files / "notes").read_text().split())]
    assert saved_by(record.checkpoints(trial)["best"]) == f"0/{trial.epoch}"
    assert record.folder.trial(0).of_all_versions() in ([], [record.folder_of(trial).working_checkpoints])
    return [*trial.curve().values()], notes[: trial.epoch]


@pytest.mark.parametrize("further_events", range(1, 8))
def test_a_crash_at_any_point_of_a_restart_leaves_one_whole_training(tmp_path, further_events):
    lines = len(simulate(tmp_path, noisy(10, stop_at=3), **AS_COMMAND).state.applied)
    record = simulate(tmp_path, noisy(20), resume="last", crash_after=lines + further_events, **AS_COMMAND)
    curve, notes = state_of(record)
    assert curve == notes and curve[:2] == ([21, 22] if further_events > 3 else [11, 12])
    curve, notes = state_of(simulate(tmp_path, noisy(30), resume="last", **AS_COMMAND))
    assert curve == notes and len(curve) == 4


def test_a_trial_that_never_gets_back_to_where_it_was_ends_the_sweep_with_advice(tmp_path):
    def resume(curve):
        return simulate(tmp_path, curve, resume="last", **AS_COMMAND)

    resume(noisy(10, stop_at=3))
    for _ in range(2):
        assert state_of(resume(noisy(20, stop_at=2))) == ([11, 12], [11, 12])
    state = resume(noisy(20, stop_at=2)).state
    assert (
        state.status == "failed" and "interrupted 3 times" in state.reason and "enough time" in state.reason
    )
    assert state_of(resume(noisy(40))) == ([41, 42, 43, 44],) * 2


def test_so_does_one_that_never_finishes_an_epoch(tmp_path):
    states = [simulate(tmp_path, noisy(10, stop_at=1), resume="last").state for _ in range(4)]
    assert [state.status for state in states] == ["interrupted"] * 3 + ["failed"]
    assert "interrupted 3 times. It has never finished an epoch" in states[-1].reason


def test_mlflow_shows_one_run_with_the_curve_that_stands(tmp_path, store):
    from mlflow import MlflowClient

    from tune.tracking.mirror import Mirror
    from tune.tracking.store import Store

    def shown(record):
        assert Mirror(Store(store, "test"), record).sync() == []
        client = MlflowClient(store)
        (run,) = client.search_runs([record.mlflow_runs()["experiment_id"]], "tags.`tune.run` != 'sweep'")
        assert run.info.run_id == record.summary()["trials"][0]["mlflow_run_id"]
        return [point.value for point in client.get_metric_history(run.info.run_id, "acc")]

    def follow(record, event):
        if isinstance(event, Restarted):
            Mirror(Store(store, "test"), record).sync(last=False)

    assert shown(simulate(tmp_path, noisy(10, stop_at=3), **AS_COMMAND)) == [11, 12]
    assert shown(simulate(tmp_path, noisy(20, 2), resume="last", listener=follow, **AS_COMMAND)) == [11, 12]
    assert shown(simulate(tmp_path, noisy(30), resume="last", listener=follow, **AS_COMMAND)) == [
        31,
        32,
        33,
        34,
    ]


def test_the_sweep_fails_if_it_cannot_be_trained_again(here):
    record, _ = launch(here, curve, trials=1)
    delete(record.folder.trial(0).checkpoint())
    launch(here, lambda *_: 1 / 0, trials=1, resume="last")
    summary = json.loads(record.folder.summary.read_text())
    assert summary["status"] == "failed" and "could not be trained again: ZeroDiv" in summary["reason"]
    assert summary["best"]["status"] == "completed"
    assert launch(here, curve, trials=1, resume="last")[0].state.status == "completed"


TRAINABLE = """
    def train(params, trial):
        model = trial.prepare(nn.Linear(4, 1))
        optimizer = torch.optim.Adam(model.parameters(), lr=params["x"])
        trial.keep(model=model, optimizer=optimizer)
        for epoch in trial.epochs():
            assert epoch < 4 or not Path("fail").exists()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            trial.report({"score": [2, 1, 0, 3, 0][epoch - 1]})
        (trial.folder / "ended").write_text(str(time.time()))
    """


def test_real_training_ends_with_the_weights_that_it_would_have_had(one_slot, here, capfd, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])

    def train_alone(**resume):
        with open_sweep(Request("single", space, overrides={"output": "alone"}, **resume)) as handle:
            run_sweep(handle, LocalBackend("cpu"), View())
        return handle.record.folder.trial(0).checkpoint()

    space = write_project(here, TRAINABLE, {"x": 0.1}, epochs=5, trials=1, asha=False)
    (here / "fail").touch()
    with pytest.raises(AssertionError):
        train_alone()
    (here / "fail").unlink()
    cut(*here.glob("alone/*/*/trials/0000/epochs/0003.pt"))
    alone = torch.load(train_alone(resume="last"))["model"]
    assert "goes back to its checkpoint of epoch 1" in capfd.readouterr().err

    best = tune.run(space).best
    torch.testing.assert_close(torch.load(best.checkpoint)["model"], alone, rtol=0, atol=0)
    ended = (best.folder / "files/ended").read_text()
    delete(best.checkpoint)
    assert tune.run(space, resume="last").best.checkpoint == best.checkpoint
    torch.testing.assert_close(torch.load(best.checkpoint)["model"], alone, rtol=0, atol=0)
    assert (best.folder / "files/ended").read_text() > ended
