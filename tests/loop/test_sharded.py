"""`fsdp` in the built-in loop."""

import pytest
import torch
from torch import nn

from tests.harness import resume
from tests.loop.toy import assert_same, error_of, evaluated, fitted, trainable
from tune.loop.model import _layers
from tune.storage.frozen import FrozenFolder


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(2))
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x).tanh()
        return self.head(x)


SETTINGS = {
    "model": Blocks,
    "batch_size": 3,  # of the 19 rows to validate, one rank has 3 batches and a row
    "accumulate": 2,
    "steps_per_epoch": 2,
    "clip": 0.5,
    "ema": 0.8,
    "swa": 2,
    "stages": [{"name": "head", "epochs": 1, "freeze": "blocks"}, {"name": "all"}],
}


@pytest.mark.slow
def test_it_trains_as_under_ddp_resumes_exactly_and_is_scored_on_one_process(tmp_path):
    two, sharded = {"workers": 2}, SETTINGS | {"fsdp": True}
    ddp, straight = fitted(tmp_path / "ddp", two, **SETTINGS), fitted(tmp_path / "straight", two, **sharded)
    first = fitted(tmp_path / "resumed", two | {"halt_after": 1}, **sharded)
    rest = resume(trainable(**sharded), first, **two)

    assert "sharded" in str(straight.checkpoint(3)["trial"]["types"]) and not straight.warnings
    for name in ("model", "ema", "swa"):
        torch.testing.assert_close(dict(straight.checkpoint(3)[name]), dict(ddp.checkpoint(3)[name]))
        assert_same(rest.checkpoint(3)[name], straight.checkpoint(3)[name])
    alone = evaluated(rest, 3, **sharded)
    for name in ("val/loss", "val/ema/loss", "val/swa/loss"):
        assert alone[name] == pytest.approx(straight.curve(name)[-1]) == ddp.curve(name)[-1]


def test_the_units_are_the_blocks_or_the_named_classes():
    model = Blocks()
    assert _layers(model, None) == [*model.blocks]
    assert _layers(model, ["Linear"]) == [model.blocks[0][0], model.blocks[1][0], model.head]
    with pytest.raises(ValueError, match=r"no layer of the class Liner\. Did you mean Linear"):
        _layers(model, ["Liner"])


@pytest.mark.slow
def test_an_average_of_a_model_that_comes_sharded_is_refused(tmp_path):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def model():
        return fully_shard(nn.Linear(4, 3), mesh=init_device_mesh("cpu", (1,)))

    assert fitted(tmp_path, model=model).curve("val/accuracy")
    assert "Leave that to fsdp: true" in error_of(tmp_path, model=model, ema=0.9)


def test_a_checkpoint_without_its_frozen_weights_can_be_started_from(tmp_path):
    def model():
        network = nn.Sequential(nn.Linear(4, 3))
        network.table = nn.Parameter(torch.randn(2**22))
        return network

    store = {"frozen": FrozenFolder(tmp_path / "frozen"), "epochs": 2}
    first = fitted(tmp_path / "first", store | {"seed": 1}, model=model, freeze="table")
    settings = {"model": model, "freeze": "table", "start_from": first.path(2)}
    second = fitted(tmp_path / "second", store | {"halt_after": 1}, **settings)
    rest = resume(trainable(**settings), second, frozen=store["frozen"])
    assert rest.checkpoint(2)["trial"]["frozen"] == first.checkpoint(2)["trial"]["frozen"]
    assert "table" not in rest.checkpoint(2)["model"] and not rest.warnings
