"""The page on large models, with real sweeps."""

import json
import subprocess
import sys

import pytest
import torch
from mlflow import MlflowClient

import tune
from tests.docs.test_pages import blocks
from tests.sweeps import journal, simulate
from tune.cli.arguments import Args
from tune.config import load_space
from tune.driver.trainable_checks import TrainableChecks
from tune.evaluate import evaluate_command
from tune.protocol.messages import EpochDone
from tune.scoring.objective import scored_model
from tune.storage.frozen import drop_unused

(LOAD,), (SHARDED,) = (blocks(f"docs/{page}.md", "python") for page in ("trainer", "large-models"))
SCORE = """
from trainables.lora import loss_of, tokens
print(loss_of(model.eval(), tokens("distilbert/distilgpt2", "val")[:2]).item())
# in a preloaded Python"""


@pytest.mark.frameworks
def test_the_lora_example_stores_little_and_its_adapter_gives_the_score(shared_ray, here, store, capfd):
    small = {"params.steps": 1, "params.batch_size": 2, "params.held_out_rows": 2, "params.rank": 8}
    result = tune.run("lora.yaml", trials=2, epochs=2, concurrency=1, **small, **{"mlflow.uri": store})
    adapter, output = result.best.folder / "adapter", capfd.readouterr()
    assert "Adapter" in output.out and "Workers cannot" not in output.err and "resume" not in output.err

    size = (adapter / "adapter_model.safetensors").stat().st_size
    sizes = [path.stat().st_size for path in result.folder.glob("trials/**/*.pt")]
    assert len(sizes) == 2 and max(sizes) < 1.1 * 3 * size  # the adapter, and Adam's two moments
    assert 300e6 < sum(path.stat().st_size for path in result.folder.glob("frozen/*")) < 330e6

    program = LOAD.replace("FOLDER", str(result.folder)) + SCORE
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=600)
    assert float(done.stdout or "nan") == pytest.approx(result.best.score, rel=1e-6), done.stderr

    client, weights = MlflowClient(store), (adapter / "adapter_model.safetensors").read_bytes()
    assert "frozen" not in [stored.path for stored in client.list_artifacts(result.mlflow_run_id)]
    client.download_artifacts(result.mlflow_run_id, "adapter", str(here))
    assert evaluate_command(Args([f"sweep={result.folder}", "adapter=again"])) == 0
    for folder in ("adapter", "again"):
        assert (here / folder / "adapter_model.safetensors").read_bytes() == weights
        assert json.loads((here / folder / "adapter_config.json").read_text())["r"] == 8


# For the page's trainable: a large frozen part, and a rank that dies once in the best trial's last epoch.
HARDER = """
import os, pathlib
shard = fully_shard

def fully_shard(model, mesh):
    model[0].table = nn.Parameter(torch.randn(2**22 + 1), requires_grad=False)
    shard(model, mesh=mesh)

def dying(params, trial):
    def report(values, weight, plain=trial.report):
        if (trial.number, trial.epoch, trial.rank) == (0, 3, 1) and not pathlib.Path("died").exists():
            pathlib.Path("died").touch()
            os._exit(1)
        plain(values, weight)
    trial.report = report
    train(params, trial)
"""


@pytest.mark.frameworks
def test_a_sharded_trial_that_was_promoted_and_killed_ends_as_one_that_was_not(
    shared_ray, here, store, capfd
):
    from tests.harness import run_trial

    (here / "sharded.py").write_text(SHARDED + HARDER)
    space = {
        "trainable": "sharded.py:dying", "metric": "val/loss", "mode": "min", "trials": 2, "epochs": 3,
        "asha": {"factor": 2, "grace": 2}, "concurrency": 1, "resources": {"workers": 2, "gpus": 0},
        "params": {"lr": {"loguniform": [1e-6, 0.1]}}, "first_trials": [{"lr": 0.01}, {"lr": 1e-6}],
        "mlflow": {"uri": store}, "score": "last",
    }  # fmt: skip
    result = tune.run(space)
    ends = [event["status"] for event in journal(here, "ended") if event["number"] == 0]
    assert ends == ["waiting", "interrupted", "completed"] and result.best.best_epoch == 3
    assert [event["passed"] for event in journal(here, "checked")] == [True], capfd.readouterr().err
    assert (result.best.folder / "log.txt").read_text().count("from epoch 3") == 2

    job = {"metric": "val/loss", "mode": "min", "workers": 2}
    straight = run_trial(str(here / "sharded.py"), here / "straight", {"lr": 0.01}, **job).checkpoint(3)[
        "model"
    ]
    assert evaluate_command(Args([f"sweep={result.folder}", "export=whole.pt"])) == 0
    MlflowClient(store).download_artifacts(result.mlflow_run_id, "", str(here / "straight"))
    for weights in torch.load("whole.pt"), tune.read_checkpoint(here / "straight/best.pt")["model"]:
        torch.testing.assert_close(dict(weights), dict(straight), rtol=0, atol=0)
    assert "0.table" not in torch.load(result.best.checkpoint)["model"]


def test_frozen_weights_are_deleted_once_no_trial_needs_them(tmp_path):
    def listener(record, event):
        if type(event).__name__ == "Started":
            record.folder.frozen.mkdir(exist_ok=True)
            record.folder.trial(event.number).frozen_list.write_text(f"base\nown{event.number}\n")
            for digest in ("base", f"own{event.number}"):
                record.frozen.file(digest).touch()

    record = simulate(tmp_path, lambda params, epoch: params["x"], listener=listener, checkpoints={"keep": 1})
    assert {path.stem for path in record.folder.frozen.iterdir()} == {
        "base",
        f"own{record.state.best.number}",
    }
    record.folder.trial(record.state.best.number).frozen_list.unlink()
    drop_unused(record.folder)
    assert not [*record.folder.frozen.iterdir()]


@pytest.mark.parametrize(
    ("training", "waits", "megabytes", "advice"),
    [
        (10, [40, 2, 2], 1, "Checkpoints take 17% of the time, 2 s each. Set checkpoints.every=2."),
        (0.1, [0.1, 0.1, 0.1], 100, "Checkpoints take 50% of the time, 0.1 s each. Set checkpoints.every=9."),
        (10, [40, 1, 30], 100, None),
        (0.001, [0.01, 0.01, 0.01], 1, None),
    ],
)
def test_slow_checkpoints_get_advice_once(tmp_path, training, waits, megabytes, advice):
    with (tmp_path / "0001.pt").open("wb") as file:
        file.truncate(megabytes * 2**20)
    checks = TrainableChecks(load_space("lr.yaml", ["epochs=20"]), (said := []).append)
    for epoch, wait in enumerate(waits, 1):
        checks.after_checkpoint(
            EpochDone(epoch, {}, training, True, checkpoint_seconds=wait), tmp_path / "0001.pt"
        )
    assert [text.partition(" An epoch")[0] for text in said] == ([advice] if advice else [])


def test_the_adapter_is_that_of_the_model_which_the_metric_is_about():
    assert scored_model(["model", "ema", "swa"], "val/ema/loss") == "ema"
    assert scored_model(["ema", "model"], "val/loss") == "model"
    assert (scored_model(["net"], "val/loss"), scored_model([], "val/loss")) == ("net", None)
