"""Where the tensors that `trial.gather` brings end up."""

from dataclasses import dataclass

import torch
import torch.distributed as dist

from tests.harness import run_trial
from tune.distributed.context import DistContext


@dataclass
class Prediction:
    logits: torch.Tensor
    labels: dict[str, torch.Tensor]


def gathers(params, trial):
    assert dist.get_backend() == ("nccl" if trial.device.type == "cuda" else "gloo")
    assert trial.device.index in (None, trial.rank)
    own = torch.tensor([trial.rank + 1.0], device=trial.device)
    listed = trial.gather([own, 10 * own])
    nested = trial.gather(Prediction(own, {"on the cpu": own.cpu()}))
    arrived = [*listed, *(one.logits for one in nested), trial.gather(own)]
    assert torch.cat(arrived).tolist() == [1, 10, 2, 20, 1, 2, 1, 2]
    assert torch.cat([one.labels["on the cpu"] for one in nested]).is_cpu
    trial.report({"score": all(trial.gather({tensor.device for tensor in arrived} == {trial.device}))})


def test_each_rank_gets_nested_tensors_on_its_own_device(tmp_path, device):
    assert run_trial(gathers, tmp_path, workers=2, device=device).curve("score") == [1]


def test_a_tensor_from_another_gpu_is_moved_and_one_from_the_cpu_is_not(monkeypatch):
    """With no GPU: one tensor is sent as if from cuda:7, and the receiver's device is `meta`."""
    far, near = torch.ones(2), torch.ones(3)
    places = {far.data_ptr(): "cuda:7", near.data_ptr(): "cpu"}
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: places[storage.data_ptr()])
    monkeypatch.setattr(DistContext, "exchange", lambda self, value: [value] * self.size)
    arrived = DistContext(torch.device("meta"), size=2).gather([Prediction(far, {"near": near})])
    assert [(one.logits.device.type, one.labels["near"].tolist()) for one in arrived] == [
        ("meta", [1, 1, 1])
    ] * 2
