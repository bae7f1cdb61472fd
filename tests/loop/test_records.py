"""Checkpoints, callbacks and logs."""

import json

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from tests.harness import resume
from tests.loop.toy import assert_same, error_of, fitted, linear, logged, network, trainable


def scripted(*values):
    return lambda loop: loop.values.update({"a/b": values[loop.epoch - 1], "c": values[loop.epoch - 1]})


def test_which_epochs_are_saved(tmp_path):
    save = {"best": {"a/b": "max", "c": "min"}, "every": 4, "when": {"metric": "c", "above": 8}}
    run = fitted(tmp_path, {"epochs": 5}, save=save, callbacks=scripted(5, 9, 3, 3, 6))
    assert [set(done.saved) - {"last"} for done in run.epochs] == [
        {"best_a_b", "best_c"},
        {"best_a_b", "epoch_2"},
        {"best_c"},
        {"epoch_4"},
        set(),
    ]
    assert all("last" in done.saved for done in run.epochs)
    assert set(run.checkpoint(5)) == {"model", "optimizer", "scheduler", "scaler", "trial"}


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_patience_is_remembered_over_a_resume(tmp_path, mode, sign):
    values = scripted(*(sign * value for value in (1, 0, 2, 2.05, 1, 9)))
    callbacks = [
        values,
        {"type": "EarlyStopping", "patience": 2, "metric": "c", "mode": mode, "min_delta": 0.1},
    ]
    first = fitted(tmp_path, {"epochs": 6, "halt_after": 4}, callbacks=callbacks)
    assert [done.epoch for done in resume(trainable(callbacks=callbacks), first).epochs] == [5]


@pytest.mark.slow
def test_one_worker_can_stop_them_all(tmp_path):
    def stop(loop):
        loop.stop = loop.trial.rank == 1 and loop.epoch == 2

    assert len(fitted(tmp_path, {"workers": 2, "epochs": 5}, callbacks=stop).epochs) == 2


def test_hooks_are_called_in_order_and_the_last_also_after_an_error(tmp_path):
    calls = []
    hooks = ["on_start", "on_epoch_start", "on_gradients", "on_step", "on_epoch_end", "on_end"]
    Recorder = type("Recorder", (), {hook: lambda _, loop, hook=hook: calls.append(hook) for hook in hooks})
    assert "ZeroDivisionError" in error_of(tmp_path, batch_size=40, callbacks=[Recorder, lambda loop: 1 / 0])
    assert calls == hooks


@pytest.mark.parametrize("form", ["checkpoint", "ema", "bare", "wrapped"])
def test_starting_from_other_weights(tmp_path, form):
    source = fitted(tmp_path / "source", model=linear, ema=0.9)
    weights, start = source.checkpoint(3)["ema" if form == "ema" else "model"], str(source.path(3))
    if form == "ema":
        start = {"path": start, "entry": "ema"}
    elif form != "checkpoint":
        start = tmp_path / "weights.pt"
        torch.save({("module." if form == "wrapped" else "") + key: weights[key] for key in weights}, start)
    run = fitted(tmp_path / "next", model=linear, start_from=start, optimizer={"type": "SGD", "lr": 0})
    assert_same(run.checkpoint(1)["model"], weights)


def test_a_start_that_does_not_fit_is_refused_unless_asked_for(tmp_path):
    weights, path = network().state_dict() | {"4.weight": torch.zeros(5, 8)}, tmp_path / "weights.pt"
    torch.save(weights, path)
    assert "at 4.weight. To load the rest, add strict: false" in error_of(tmp_path, start_from=path)
    run = fitted(tmp_path, start_from={"path": path, "strict": False}, freeze="0")
    assert torch.equal(run.checkpoint(3)["model"]["0.weight"], weights["0.weight"])


def test_what_is_logged(tmp_path, capsys):
    run = fitted(tmp_path, log_every=5, callbacks={"type": "Norms", "every": 5, "layers": True})
    values = run.epochs[0].values
    assert values["samples_per_second"] * values["epoch_seconds"] == pytest.approx(40)
    assert [step for name, step, _ in run.steps if name == "step/loss"] == [5, 10, 15]
    weights = run.checkpoint(1)["model"]
    norm = torch.cat([weights["4.weight"].flatten(), weights["4.bias"]]).norm().item()
    assert logged(run, "norm/weights/4")[1] == pytest.approx(norm)
    assert logged(run, "parameters") == [83]
    assert "Sequential with 83 parameters" in (tmp_path / "log.txt").read_text()
    assert capsys.readouterr() == ("", "") and not (tmp_path / "files").exists()


def test_progress_shows_both_bars_with_running_means(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setattr("tune.loop.hooks._SECONDS_BETWEEN_UPDATES", 1e-4)
    run = fitted(tmp_path, {"options": {"progress": True}})
    shown, values = capsys.readouterr().out, run.epochs[-1].values
    assert "3/3" in shown and "5/5" in shown
    assert f"val/accuracy {values['val/accuracy']:.4g}" in shown
    assert f"loss {values['train/loss']:.4g}  accuracy {values['train/accuracy']:.4g}" in shown


def test_images_embeddings_and_files_land_in_the_trials_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("notes/a.txt", "old/sweep.json", "old/trials/b.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    images = TensorDataset(torch.rand(12, 1, 5, 6), torch.arange(12) % 3)
    fitted(
        tmp_path / "trial",
        model=nn.Sequential(nn.Flatten(), nn.Linear(30, 3)),
        data={"train": images, "val": images},
        callbacks=[
            {"type": "Images", "count": 4},
            {"type": "Embeddings", "count": 10},
            {"type": "Files", "pattern": "[no]*/**/*.txt"},
        ],
    )
    files = tmp_path / "trial" / "files"
    assert sorted(path.name for path in files.iterdir()) == ["embeddings", "images", "notes"]
    with Image.open(files / "images" / "train_epoch_1.png") as sheet:
        assert sheet.size == (14, 12)
    assert [len(row.split("\t")) for row in (files / "embeddings/val.tsv").read_text().splitlines()] == [
        3
    ] * 10
    assert (files / "embeddings/val_labels.tsv").read_text().split() == list("0120120120")


@pytest.mark.slow
def test_tensorboard_files_and_a_trace(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = fitted(tmp_path, log_every=5, callbacks=["TensorBoard", {"type": "Profiler", "steps": 4}])
    events = EventAccumulator(str(tmp_path / "files" / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("val/loss")] == pytest.approx(run.curve("val/loss"))
    assert [event.step for event in events.Scalars("step/loss")] == [5, 10, 15]
    trace = json.loads((tmp_path / "files" / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "Optimizer.step#SGD.step" for event in trace) == 4
