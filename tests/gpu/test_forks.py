"""Templates and their forks, with CUDA."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.forks import attempts
from tune.check.trainable import DryRunner
from tune.distributed.context import open_store
from tune.protocol.job import Program
from tune.scoring.objective import Objective, RunningScore
from tune.worker.messages import Placement

pytestmark = pytest.mark.slow

TRAINABLE = """
import os, torch
from torch import nn
AVAILABLE = torch.cuda.is_available()
{on_import}
IMPORTED_BY = os.getpid()

def train(params, trial):
    torch.backends.cudnn.benchmark = True
    held = torch.cuda.memory_reserved(trial.device) if trial.device.type == "cuda" else 0
    model = trial.prepare(nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 1, 3)))
    optimizer = torch.optim.Adam(model.parameters())
    trial.keep(model=model, optimizer=optimizer)
    exec(params.get("fault", ""))
    for _ in trial.epochs():
        optimizer.zero_grad()
        loss = model(torch.randn(8, 3, 32, 32).to(trial.device)).square().mean()
        loss.backward()
        optimizer.step()
        trial.report({{"score": loss, "held": held, "forked": os.getpid() != IMPORTED_BY}})
"""


def trainable_in(folder, on_import=""):
    (folder / "train.py").write_text(TRAINABLE.format(on_import=on_import))
    return folder / "train.py"


def placed(device, rank=0, **others):
    return Placement((f"cuda:{rank}" if device == "cuda" else "cpu",), rank, has_group=True, **others)


def test_a_sticky_error_or_a_full_gpu_costs_only_its_attempt(tmp_path, device):
    faults = [
        "",
        "torch.ones(2, device=trial.device)[torch.tensor([5], device=trial.device)].sum().item()",
        "torch.empty(2**50, dtype=torch.uint8, device=trial.device)",
        "",
    ]
    with attempts(trainable_in(tmp_path), tmp_path, placement=placed(device)) as run:
        first, *failed, last = (run({"fault": fault}) for fault in faults)
    assert all(one.exited.error for one in failed) and not first.warnings
    assert last.epochs[0].values == pytest.approx(first.epochs[0].values, rel=1e-4)
    assert last.curve("forked") == [1] and last.curve("held") == [0]
    assert (last.exited.gpu is not None) == (device == "cuda")


def test_an_import_that_uses_the_gpu_is_made_again_for_each_attempt(tmp_path, device):
    with attempts(
        trainable_in(tmp_path, f"torch.ones(1, device={device!r})"), tmp_path, placement=placed(device)
    ) as run:
        runs = [run(), run()]
    assert [one.curve("forked") for one in runs] == [[device == "cpu"]] * 2
    assert any("starts CUDA" in warning for warning in runs[0].warnings) == (device == "cuda")


def test_two_ranks_meet_anew_in_each_attempt(tmp_path, device, monkeypatch):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    store, trainable = open_store("127.0.0.1"), trainable_in(tmp_path)
    backend = f"assert torch.distributed.get_backend() == {'nccl' if device == 'cuda' else 'gloo'!r}"

    def serve(rank):
        placement = placed(device, rank, size=2, store=("127.0.0.1", store.port))
        with attempts(trainable, tmp_path, placement=placement) as run:
            return [run({"fault": backend}, epochs=2) for _ in range(2)]

    with ThreadPoolExecutor() as ranks:
        (first, second), others = ranks.map(serve, range(2))
    assert [run.exited.error for run in (first, second, *others)] == [None] * 4
    assert first.curve("score") == pytest.approx(second.curve("score"), rel=1e-4) and len(first.epochs) == 2


def test_the_resume_check_passes_with_cudnn_benchmark(tmp_path, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    score = RunningScore(Objective("score", "min", 3))
    runner = DryRunner(Program(str(trainable_in(tmp_path)), tmp_path), score.objective, 0, tmp_path)
    with runner.launcher:
        run, comparison = runner.check_resume({})
    assert run.exited.error is None and comparison.same, comparison


def test_choosing_a_device_opens_no_context(device):
    code = """
import torch
from tune.worker.devices import choose_device
print(choose_device().type)
print(sum(torch._C._cuda_hasPrimaryContext(gpu) for gpu in range(torch.cuda.device_count())))
"""
    env = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True
    )
    assert done.stdout.split() == [device, "0"], done.stderr
