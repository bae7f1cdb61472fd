"""One worker on one device: no framework wraps its model, and its process group serves that device."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.harness import run_trial
from tune.distributed import context

ROWS = torch.linspace(-1, 1, 16)[:, None]


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.layer(x), labels)}


@pytest.fixture(params=["on Ray", "outside Ray"])
def worker(request, device):
    """In a sweep a lone worker has a group. Outside it there is none until the trainable asks for one."""
    if request.param == "on Ray":
        context.start_group(cuda=device == "cuda")
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def accelerate_sees_a_gpu(device, monkeypatch):
    """On the CPU, Accelerate takes the branches that it takes on a machine with CUDA, with CPU tensors."""
    state = pytest.importorskip("accelerate.state")
    choose = state.PartialState._prepare_backend

    def choose_as_with_cuda(*args):
        with monkeypatch.context() as patch:  # its releases ask in one of these two ways
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
            return choose(*args)

    if device == "cpu":
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu")
        monkeypatch.setattr(state.PartialState, "_prepare_backend", choose_as_with_cuda)


def assert_the_group_serves(device):
    assert {"cpu": "cpu:gloo", "cuda": "cuda:nccl"}[device.type] in dist.get_backend_config()


def test_the_trainer_trains_the_bare_model_on_the_trials_device(
    tmp_path, device, worker, accelerate_sees_a_gpu
):
    transformers = pytest.importorskip("transformers")
    from tune.frameworks.transformers import TrialCallback

    def train(params, trial):
        model, rows = Line(), [{"x": x, "labels": 2 * x} for x in ROWS]
        args = transformers.TrainingArguments(
            trial.folder, learning_rate=0.1, num_train_epochs=3, report_to=[], dataloader_pin_memory=False
        )
        trainer = transformers.Trainer(
            model, args, train_dataset=rows, eval_dataset=rows, callbacks=[TrialCallback(trial)]
        )
        trainer.train()
        assert trainer.accelerator.distributed_type == "MULTI_GPU"
        assert trainer.model_wrapped is model and model.layer.weight.device == trial.device
        assert args.n_gpu == 1  # or it would use DataParallel, with a larger batch
        assert_the_group_serves(trial.device)

    losses = run_trial(train, tmp_path, metric="eval_loss", mode="min", device=device).curve("eval_loss")
    assert len(losses) == 3 and losses[-1] < losses[0]


def test_an_accelerator_gives_the_bare_model_back(tmp_path, device, worker, accelerate_sees_a_gpu):
    from accelerate import Accelerator

    def train(params, trial):
        accelerator, model = Accelerator(), Line()
        assert accelerator.distributed_type == "MULTI_GPU"
        assert accelerator.prepare(model) is model and model.layer.weight.device == trial.device
        trial.report({"score": accelerator.gather(torch.ones(3, device=trial.device)).sum()})
        assert_the_group_serves(trial.device)

    assert run_trial(train, tmp_path, device=device).curve("score") == [3]


def test_lightning_trains_the_bare_model_on_the_trials_device(tmp_path, device):
    lightning = pytest.importorskip("lightning")
    from tune.frameworks.lightning import TrialCallback, trainer_options

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line()

        def training_step(self, x):
            assert self.trainer.strategy.model is self and x.device.type == device
            return self.line(x, 2 * x)

        def validation_step(self, x):
            self.log("loss", self.line(x, 2 * x)["loss"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(params, trial):
        trainer = lightning.Trainer(**trainer_options(trial), max_epochs=3, callbacks=[TrialCallback(trial)])
        loader = torch.utils.data.DataLoader(ROWS, 8)
        trainer.fit(Module(), loader, loader)

    losses = run_trial(train, tmp_path, metric="loss", mode="min", device=device).curve("loss")
    assert len(losses) == 3 and losses[-1] < losses[0]


def test_a_torchrun_script_finds_a_group_for_ddp_fsdp_and_both_kinds_of_tensor(tmp_path, device, worker):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def train(params, trial):
        dist.init_process_group("nccl")
        assert_the_group_serves(trial.device)
        rows, count = ROWS.to(trial.device), torch.ones(1)
        ddp = nn.parallel.DistributedDataParallel(Line().to(trial.device))
        sharded = fully_shard(Line().to(trial.device), mesh=init_device_mesh(device, (1,)))
        for model in (ddp, sharded):
            model(rows, 2 * rows)["loss"].backward()
            assert all(weight.grad is not None for weight in model.parameters())
        dist.all_reduce(rows.sum())
        dist.all_reduce(count)
        trial.report({"score": count})

    assert run_trial(train, tmp_path, device=device).curve("score") == [1]


@pytest.mark.parametrize(("kind", "both"), [("cuda", True), ("cpu", False)])
def test_only_a_gpu_workers_group_has_both_backends(monkeypatch, kind, both):
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(context, "_BOTH_BACKENDS", "cpu:gloo")  # the half that every machine has
    context.start_group(cuda=kind == "cuda")
    try:
        dist.all_reduce(torch.ones(1))
        assert dist.get_backend() == ("cpu:gloo" if both else "gloo")
    finally:
        dist.destroy_process_group()
