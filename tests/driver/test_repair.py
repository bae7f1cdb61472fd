"""Checkpoints that were deleted or cut short."""

import json
import math
import shutil

import pytest
import torch

import tune
from tests.harness import run_trial
from tests.launches import launch
from tests.sweeps import outcomes, saved_by, simulate, write_project
from tune.cli.arguments import Args
from tune.driver.evaluation import find_checkpoint
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.executors.local import LocalExecutor
from tune.protocol import Rewritten
from tune.report import report
from tune.reporting.view import View
from tune.storage.checkpoints import is_whole
from tune.storage.events import Trained
from tune.storage.layout import TrialFolder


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
    return {str(p.relative_to(record.folder.path)): saved_by(p) for p in record.folder.path.rglob("*.pt")}


def test_a_checkpoint_that_is_cut_at_any_byte_is_not_whole(tmp_path):
    torch.save({"model": torch.ones(8)}, path := tmp_path / "best.pt")
    assert is_whole(path)
    with path.open("r+b", buffering=0) as file:
        for size in reversed(range(path.stat().st_size)):
            file.truncate(size)
            assert not is_whole(path)


@pytest.mark.parametrize("harm", [cut, delete])
@pytest.mark.parametrize(
    ("lost", "start", "rewrite"),
    [
        (["epochs/0004.pt"], 2, {4}),
        (["epochs/0002.pt"], 4, set()),
        (["best.pt"], 4, set()),
        (["epochs/0002.pt", "best.pt"], None, {2}),
        (["epochs/0002.pt", "epochs/0004.pt", "best.pt"], None, {2, 4}),
    ],
)
def test_an_interrupted_trial_goes_back_to_what_is_whole(tmp_path, harm, lost, start, rewrite):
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
        tmp_path, lambda job, epoch: jobs.append(job) or curve(job.params, epoch),
        by_job=True, resume="last", warn=warnings.append, **settings,
    )  # fmt: skip
    assert {(job.checkpoint, job.rewrite) for job in jobs} == {
        (start and folder.epoch_checkpoint(start), frozenset(rewrite))
    }
    assert [done.epoch for done in record.state.trials[0].epochs] == [1, 2, 3, 4, 5, 6]
    assert kept(record) == {"trials/0000/best.pt": "0/2"}
    place = "checkpoint of epoch 2" if start else "start"
    said = f"is {'damaged' if harm is cut else 'gone'}. Trial 0 goes back to its {place}"
    assert [said in warning for warning in warnings] == [True] * bool(rewrite)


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
    assert tune.load(before.folder.path).best.checkpoint is None
    with pytest.raises(tune.InputError, match=r"best.pt is (damaged|gone). To train it again: .* resume="):
        find_checkpoint(before)
    capsys.readouterr()
    report(Args([f"sweep={before.folder.path}"]))
    assert "A resume trains it again" in capsys.readouterr().out

    after, jobs = launch(here, values, resume="last", **settings)
    assert [(job.rerun_of, job.rewrite) for job in jobs] == [(trial.number, {2}) for trial in winners]
    assert (kept(after), outcomes(after), after.state.status) == (whole, outcomes(before), "completed")
    out, err = capsys.readouterr()
    assert "goes back to its start, and trains up to epoch 2 again" in err and "The new one" not in out + err
    assert not after.folder.repair.path.exists() and not launch(here, values, resume="last", **settings)[1]


def test_one_that_is_deleted_during_the_sweep_is_back_at_its_end(tmp_path):
    def listener(record, event):
        if isinstance(event, Trained) and event.number == 1:
            shutil.rmtree(record.folder.trial(0).path, ignore_errors=True)

    settings = {"sampler": "grid", "params": {"x": {"choice": [9, 1]}}}
    assert kept(simulate(tmp_path, curve, listener=listener, **settings))["trials/0000/best.pt"] == "0/2"


def test_a_new_checkpoint_that_scores_differently_is_never_passed_off_as_the_old(here, capsys):
    record, _ = launch(here, lambda *_: 0.5, trials=1)
    delete(record.folder.trial(0).checkpoint())
    launch(here, lambda *_: 0.25, trials=1, resume="last")
    capsys.readouterr()
    report(Args([f"sweep={record.folder.path}"]))
    assert "The new one has score 0.25, where the record has 0.5" in capsys.readouterr().out
    assert "The new one has score 0.25" in record.folder.report.read_text()
    best = tune.load(record.folder.path).best
    assert (best.score, best.checkpoint_value) == (0.5, 0.25)


def test_the_sweep_fails_if_it_cannot_be_trained_again(here):
    record, _ = launch(here, curve, trials=1)
    delete(record.folder.trial(0).checkpoint())
    launch(here, lambda *_: 1 / 0, trials=1, resume="last")
    summary = json.loads(record.folder.summary.read_text())
    assert summary["status"] == "failed" and "could not be trained again: ZeroDiv" in summary["reason"]
    assert summary["best"]["status"] == "completed"
    assert launch(here, curve, trials=1, resume="last")[0].state.status == "completed"


def test_an_epoch_that_diverges_the_second_time_replaces_nothing(tmp_path):
    def train(params, trial):
        trial.keep(model=torch.nn.Linear(1, 1))
        for epoch in trial.epochs():
            trial.report({"score": math.nan if epoch == 2 else 1})

    run = run_trial(train, tmp_path, recorded_epochs=3, rewrite=frozenset({1, 2}))
    assert run.of(Rewritten) == [Rewritten(1, 1.0)]
    assert [*tmp_path.rglob("*.pt")] == [TrialFolder(tmp_path).rewritten_checkpoint(1)]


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


def test_real_training_ends_with_the_weights_that_it_would_have_had(shared_ray, here, capfd, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])

    def train_alone(**resume):
        with open_sweep(Request("single", space, overrides={"output": "alone"}, **resume)) as handle:
            run_sweep(handle, LocalExecutor("cpu"), View())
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
    assert (best.folder / "files/ended").read_text() == ended
