"""FSDP2 in a user's own loop: whole checkpoints, exact resumes, and refusals before training."""

import zipfile

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from tests.frameworks.pausing import assert_equal, evaluated
from tests.harness import resume, run_trial
from tune import read_checkpoint
from tune.storage.frozen import FrozenFolder

pytestmark = pytest.mark.slow

ROWS = torch.randint(0, 11, (9, 4), generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    """Tied weights, sizes that do not divide among two ranks, and with `wide`, a large frozen layer."""

    def __init__(self, wide):
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(11, 6), nn.BatchNorm1d(4), nn.Linear(6, 11)
        self.head.weight = self.embedding.weight
        self.gain = nn.Parameter(torch.ones(1))
        self.frozen = nn.Embedding(wide or 11, 6).requires_grad_(False)

    def forward(self, rows):
        scores = self.head(self.norm(self.embedding(rows) + self.frozen(rows))) * self.gain
        return nn.functional.cross_entropy(scores.mT, rows.roll(1, 1))


def train(params, trial):
    model = Network(params.get("wide"))
    mesh = init_device_mesh(trial.device.type, (trial.world_size,))
    fully_shard(model.norm, mesh=mesh)
    model = trial.prepare(fully_shard(model, mesh=mesh))
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], 0.05)
    trial.keep(model=model, optimizer=optimizer)
    average = trial.state.setdefault("average", {"bias": model.head.bias.detach().clone()})
    validation = trial.shard(DataLoader(ROWS, 2), even=False)  # 5 rows and 4, which would be 3 steps and 2

    @torch.no_grad()
    def validate():
        model.eval()
        for rows in validation:
            trial.report({"score": model(rows.to(trial.device))}, weight=len(rows))

    for epoch in trial.epochs():
        model.train()
        for rows in trial.shard(DataLoader(ROWS, 3, shuffle=True)):
            optimizer.zero_grad()
            model(rows.to(trial.device)).backward()
            optimizer.step()
            average["bias"].lerp_(model.head.bias.detach(), 0.1)
        validate()
        if epoch == 3:
            break
    if trial.evaluating:
        validate()
    with torch.no_grad():
        for weight in optimizer.param_groups[0]["params"]:
            weight.zero_()


@pytest.mark.parametrize(("workers", "wide"), [(1, 0), (2, 0), (2, 700_001)])
def test_a_sharded_trial_resumes_exactly_and_its_checkpoint_is_whole(tmp_path, device, workers, wide):
    job = {"workers": workers, "device": device, "frozen": FrozenFolder(tmp_path / "frozen")}
    straight = run_trial(train, tmp_path / "straight", {"wide": wide}, epochs=4, **job)
    first = run_trial(train, tmp_path / "resumed", {"wide": wide}, epochs=4, halt_after=1, **job)
    rest = resume(train, first, **job)
    assert first.curve("score") + rest.curve("score") == pytest.approx(straight.curve("score"), rel=1e-6)
    assert straight.warnings + first.warnings + rest.warnings == []

    one, other = read_checkpoint(straight.path(3)), read_checkpoint(rest.path(3))
    for path in (["model"], ["optimizer", "state", 0], ["trial", "state", "average"]):
        left, right = one, other
        for key in path:
            left, right = left[key], right[key]
        assert {(type(tensor), tensor.device.type) for tensor in left.values()} == {(torch.Tensor, "cpu")}
        assert_equal(left, right) if device == "cpu" else torch.testing.assert_close(left, right)
    assert other["model"]["head.weight"].data_ptr() == other["model"]["embedding.weight"].data_ptr()

    plain = Network(wide).eval()
    plain.load_state_dict(other["model"])
    score = pytest.approx(straight.curve("score")[-1], rel=1e-4)
    assert plain(ROWS).item() == score
    assert evaluated(train, rest, 3, device=device, frozen=job["frozen"])["score"] == score
    assert ("frozen.weight" in rest.checkpoint(3)["model"]) == (not wide)
    stored = [*tmp_path.glob("frozen/*")]
    assert len(stored) == bool(wide) and all(zipfile.ZipFile(path).testzip() is None for path in stored)


class Application:
    """The way that torch's own guide to distributed checkpoints holds a model and its optimizer."""

    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer

    def state_dict(self):
        from torch.distributed.checkpoint.state_dict import get_state_dict

        return dict(zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True))

    def load_state_dict(self, state):
        from torch.distributed.checkpoint.state_dict import set_state_dict

        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)


def train_by_columns(params, trial):
    from torch.distributed.tensor import Shard

    model = nn.Sequential(nn.Linear(2048, 1024), nn.Linear(1024, 1))
    mesh = init_device_mesh(trial.device.type, (1, trial.world_size), mesh_dim_names=("copies", "shards"))
    fully_shard(model, mesh=mesh, shard_placement_fn=lambda weight: Shard(weight.ndim - 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    trial.keep(application=Application(model, optimizer))
    for _ in trial.epochs():
        optimizer.zero_grad()
        (loss := model(torch.randn(2, 2048, device=trial.device)).pow(2).mean()).backward()
        optimizer.step()
        trial.report({"score": loss})


def test_any_state_dict_with_sharded_tensors_of_any_layout_resumes(tmp_path, device):
    job = {"workers": 2, "device": device}
    straight = run_trial(train_by_columns, tmp_path, **job)
    weights = straight.checkpoint(3)["application"]["model"]
    del straight.messages[[*straight.messages].index(straight.epochs[1]) :]
    rest = resume(train_by_columns, straight, **job)
    torch.testing.assert_close(rest.checkpoint(3)["application"]["model"], weights, rtol=0, atol=1e-7)


def fail_on_one_rank(params, trial):
    model = fully_shard(nn.Linear(2, 2), mesh=init_device_mesh(trial.device.type, (trial.world_size,)))
    if params["how"] != "uneven":  # which needs every rank also if the model is kept in no plain way
        trial.keep(model=model)
    for _ in trial.epochs():
        if params["how"] == "own shards":
            trial.state["average"] = model.weight.detach().to_local().clone()
            continue
        if params["how"] == "raises" and trial.rank == 0:
            raise ValueError("only here")
        for batch in trial.shard([torch.ones(1, 2)] * 3, even=False):
            model(batch.to(trial.device))


@pytest.mark.parametrize(("how", "error"), [("raises", "only here"), ("uneven", "do not divide among")])
def test_what_would_leave_ranks_waiting_for_each_other_is_an_error(tmp_path, device, how, error):
    run = run_trial(fail_on_one_rank, tmp_path, {"how": how}, workers=2, device=device, may_fail=True)
    assert error in run.exited.error


def test_a_trial_that_keeps_shards_as_plain_tensors_does_not_resume(tmp_path, device):
    options = {"workers": 2, "device": device, "compares_variables": True}
    first = run_trial(fail_on_one_rank, tmp_path, {"how": "own shards"}, halt_after=2, **options)
    assert all("The tensors in trial.state differ between the workers" in one for one in first.warnings)
    assert first.warnings and resume(fail_on_one_rank, first, **options).exited.lost == ("trial.state",)


class DeepSpeedEngine(nn.Linear):
    """Stands in for DeepSpeed's class of this name, which cannot be installed without a compiler for CUDA."""


@pytest.mark.parametrize("kind", ["FSDP1", "ZeRO", "DeepSpeed"])
def test_sharding_that_cannot_be_saved_is_refused_before_training(tmp_path, device, kind):
    def refused(params, trial):
        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.optim import ZeroRedundancyOptimizer

        dist.init_process_group()
        model = (DeepSpeedEngine if kind == "DeepSpeed" else nn.Linear)(2, 2).to(trial.device)
        if kind == "FSDP1":
            model = nn.Sequential(FullyShardedDataParallel(model, device_id=trial.device))
        if kind == "ZeRO":
            model = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        trial.keep(model=model)

    exited = run_trial(refused, tmp_path, device=device, may_fail=True).exited
    assert f"model is sharded by {kind}" in exited.error and "fully_shard" in exited.error and exited.in_setup
