"""From a checkpoint to a registered model that needs none of the user's code."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import mlflow
import pytest
import torch
from mlflow import MlflowClient
from torch import nn

import tune
from tests.harness import changed
from tests.loop import toy
from tests.servers import reserved_port
from tests.sweeps import wait_for, write_project
from tune.backends.local import LocalBackend
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.reporting.view import View
from tune.tracking.registry_process import save_model
from tune.worker.forward_pass import Call, capture
from tune.worker.torch_export import export

pytestmark = pytest.mark.slow

OWN_CLASS = """
    class Net(nn.Module):
        def __init__(self, branches):
            super().__init__()
            self.layers, self.branches = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5)), branches

        def forward(self, rows):
            return -self.layers(rows) if self.branches and rows.sum() > 0 else self.layers(rows)

    def train(params, trial):
        model = trial.prepare(Net(params["branches"]))
        trial.keep(model=model)
        for epoch in trial.epochs():
            model(torch.ones(1, 3))
            nn.init.constant_(model.layers[0].weight, params["x"] * epoch)
            nn.init.zeros_(model.layers[0].bias)
            trial.report({"score": params["x"] - abs(epoch - 2)})
    """
LOAD = """
import sys, mlflow, numpy
model = mlflow.pyfunc.load_model("models:/net/1")
print(model.metadata.signature.inputs.inputs[0].shape, model.predict(numpy.ones((5, 3), "float32")).tolist())
assert not {"tune", "train"} & set(sys.modules)
"""


def sweep(space):
    with open_sweep(Request("sweep", space)) as opened:
        assert run_sweep(opened, LocalBackend("cpu"), View()) == 0
    return tune.load(opened.record.folder.path)


def test_the_winner_loads_and_serves_without_the_users_code(here, store, capsys):
    params = {"x": {"choice": [1, 2]}, "branches": False}
    space = write_project(here / "project", OWN_CLASS, params, mlflow={"uri": store, "register_as": "net"})
    sweep(space)
    assert "Model       models:/net/1" in capsys.readouterr().out
    for folder in "project", "sweeps":
        shutil.rmtree(here / folder)

    # The second epoch's weights of x=2, without dropout.
    environment, port = os.environ | {"MLFLOW_TRACKING_URI": store}, reserved_port()
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    serve = [
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/net/1",
        "--env-manager",
        "local",
        "-p",
        str(port),
    ]
    server = subprocess.Popen([sys.executable, *serve], env=environment, process_group=0)
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        b'{"inputs": [[1, 0, 1]]}',
        {"Content-Type": "application/json"},
    )

    def answer():
        assert server.poll() is None
        with suppress(OSError), urllib.request.urlopen(request) as reply:
            return json.load(reply)

    try:
        loaded = subprocess.check_output([sys.executable, "-c", LOAD], env=environment, text=True)
        assert loaded.strip() == f"(-1, 3) {[[12.0, 12.0]] * 5}"
        assert wait_for(answer, timeout=400) == {"predictions": [[8, 8]]}
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_model_that_cannot_be_exported_costs_only_a_warning(here, store, capsys):
    space = write_project(
        here, OWN_CLASS, {"x": 1, "branches": True}, mlflow={"uri": store, "register_as": "net"}
    )
    result = sweep(space)
    assert "Warning: No model was registered as net" in capsys.readouterr().err
    assert (
        result.status == "completed"
        and torch.load(result.best.checkpoint)["model"]["layers.0.weight"][0, 0] == 2
    )
    assert not MlflowClient(store).search_registered_models()


def test_named_inputs_and_outputs_of_any_length(here, tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(9, 4)

        def forward(self, ids, *, extra, scale):
            hidden = self.words(ids) * extra["mask"][..., None] * scale
            return {"tags": hidden, "pooled": hidden.sum(1), "loss": None}

    model, ids = Tagger(), torch.arange(6).reshape(2, 3)
    save_model(Call(model, (ids,), {"extra": {"mask": ids > 1}, "scale": 2}), tmp_path / "model")
    ids, loaded = torch.arange(7)[None], mlflow.pyfunc.load_model(tmp_path / "model")
    output = loaded.predict({"ids": ids.numpy(), "extra_mask": ids.numpy() > 3})
    expected = model(ids, extra={"mask": ids > 3}, scale=2)["pooled"]
    assert list(output) == ["tags", "pooled"] and torch.equal(torch.tensor(output["pooled"]), expected)
    # None of the user's data is stored with the model.
    assert not torch.export.load(next(tmp_path.rglob("*.pt2"))).example_inputs[0][0]["ids"].any()


def test_from_the_built_in_loop_come_the_weights_that_were_scored(tmp_path):
    run = toy.fitted(tmp_path, {"metric": "val/ema/accuracy"}, ema=0.9)
    call, stored = capture(changed(run.job, checkpoint=run.path(2))), run.checkpoint(2)
    toy.assert_same(call.model.state_dict(), stored["ema"])
    assert not torch.equal(stored["ema"]["0.weight"], stored["model"]["0.weight"])
    assert list(export(call, tmp_path / "p.pt2")[2].values()) == [(-1, 4)]
