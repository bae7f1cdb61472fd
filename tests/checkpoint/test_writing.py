"""A checkpoint is the file that `torch.save` would write, made and read with no second copy in memory."""

import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.harness import resume, run_trial
from tune.checkpoint import tensors, writing
from tune.distributed.context import DistContext

VIEWS = {
    "whole": lambda tensor: tensor,
    "transposed": lambda tensor: tensor.transpose(0, -1),
    "rows": lambda tensor: tensor[1:],
    "columns": lambda tensor: tensor[..., ::2],
    "expanded": lambda tensor: tensor.expand(2, *tensor.shape),
    "element": lambda tensor: tensor.flatten()[-1],
    "empty": lambda tensor: tensor[:0],
}


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64]))
    values = torch.randint(0, 100, shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 99))))
    return VIEWS[draw(st.sampled_from(sorted(VIEWS)))](values.to(dtype))


@pytest.fixture(scope="module")
def all_is_large():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"LARGE": 1, "_PIECE": 16, "_SMALL": 1}.items():
            patch.setattr(tensors, name, size)
        yield


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(views(), min_size=1, max_size=5))
def test_any_tensors_come_back_from_a_file_that_was_filled_in_pieces(all_is_large, tmp_path_factory, found):
    path = tmp_path_factory.getbasetemp() / "filled.pt"
    value = {"list": found, "tied": (found[0].detach(),), "cut": torch.arange(9.0)[2:5], "text": "kept"}
    writing.write(value, path, DistContext())

    assert zipfile.ZipFile(path).testzip() is None
    for stored in torch.load(path, weights_only=True), tensors.replaced(tensors.read(path), tensors.moved):
        assert stored.pop("text") == "kept"
        torch.testing.assert_close(stored, {key: value[key] for key in stored}, rtol=0, atol=0)
    stored = torch.load(path, weights_only=True)
    assert stored["tied"][0].data_ptr() == stored["list"][0].data_ptr()
    assert stored["cut"].untyped_storage().nbytes() == 12


@settings(derandomize=True, deadline=None, max_examples=100)
@given(views(), st.integers(0, 1000))
def test_a_checksum_changes_with_any_element_and_not_with_the_layout(view, index):
    copy = view.clone(memory_format=torch.contiguous_format)
    assert tensors.checksum(copy) == tensors.checksum(view) and tensors.digest(copy) == tensors.digest(view)
    if copy.numel():
        flat, index = copy.view(-1), index % copy.numel()
        flat.data[index] = not flat[index]
        assert tensors.checksum(copy) != tensors.checksum(view)
        assert tensors.digest(copy) != tensors.digest(view)


def test_what_cannot_be_filled_in_pieces_is_still_written(all_is_large, tmp_path):
    value = {"sparse": torch.eye(3).to_sparse(), "cut": torch.arange(9.0)[2:5]}
    writing.write(value, tmp_path / "mixed.pt", DistContext())
    torch.testing.assert_close(tensors.read(tmp_path / "mixed.pt"), value)


def test_a_load_hook_that_changes_a_mapped_tensor_in_place_keeps_its_effect(all_is_large, tmp_path):
    def double_the_last(module, state, *_):
        state["1.weight"].mul_(2)

    saved, model = (nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)) for _ in range(2))
    torch.save(saved.state_dict(), tmp_path / "weights.pt")
    model.register_load_state_dict_pre_hook(double_the_last)
    with tensors.loading():
        model.load_state_dict(tensors.read(tmp_path / "weights.pt"))
    assert torch.equal(model[1].weight, 2 * saved[1].weight)


@pytest.mark.parametrize("leaves_by", ["end", "break"])
def test_a_trial_resumes_exactly_from_a_mapped_checkpoint(all_is_large, tmp_path, leaves_by):
    def train(params, trial):
        model = nn.Sequential(nn.Conv2d(3, 40, 3), nn.BatchNorm2d(40)).to(memory_format=torch.channels_last)
        optimizer = torch.optim.Adam(model.parameters())
        seen = trial.state.setdefault("seen", {"list": [], "array": np.zeros(2000), "sum": torch.zeros(2000)})
        trial.keep(model=model, optimizer=optimizer)
        for epoch in trial.epochs():
            optimizer.zero_grad()
            model(torch.randn(4, 3, 5, 5)).pow(4).mean().backward()
            optimizer.step()
            assert optimizer.state[model[0].weight]["exp_avg"].stride() == model[0].weight.stride()
            for earlier in seen["list"]:
                earlier += 1
            seen["list"].append(torch.rand(2000))
            seen["array"] += epoch
            seen["sum"] += epoch
            trial.report({"score": model[0].weight.sum()})
            if epoch == 4 and leaves_by == "break":
                break
        nn.init.zeros_(model[0].weight)
        seen["array"][:] = 0

    straight = run_trial(train, tmp_path / "straight", epochs=4)
    resumed = resume(train, run_trial(train, tmp_path / "resumed", epochs=4, halt_after=2))
    one, other = straight.checkpoint(4), resumed.checkpoint(4)
    assert other["model"]["0.weight"].sum().item() == straight.curve("score")[-1]
    assert other["trial"]["state"]["seen"]["array"][0] == 10
    torch.testing.assert_close([*tensors.tensors_in(one)], [*tensors.tensors_in(other)], rtol=0, atol=0)
    assert [path.name for path in resumed.job.files.folder.path.glob(".*")] == []


def megabytes(name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Buffer:
    def __init__(self, content):
        self.content = content

    def state_dict(self):
        return {"content": self.content}

    def load_state_dict(self, state):
        self.content.copy_(state["content"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("kind", ["model", "columns of a model", "kept buffer", "array in the state"])
def test_saving_and_loading_add_less_than_a_quarter_to_peak_memory(tmp_path, monkeypatch, kind):
    for name, size in {"LARGE": 2**24, "_PIECE": 2**22, "_SMALL": 2**12}.items():
        monkeypatch.setattr(tensors, name, size)
    added = []

    def train(params, trial):
        content = torch.ones(2**12, 2**13)  # 128 MB
        model = nn.ParameterList(
            [{"model": content, "columns of a model": content[:, 1:]}.get(kind, content[0])]
        )
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        trial.keep(model=model, **({"buffer": Buffer(content)} if kind == "kept buffer" else {}))
        if kind == "array in the state":
            trial.state["array"] = content.numpy()
        for epoch in trial.epochs():
            content.add_(1)
            trial.report({"score": content[0, -1]})
            if epoch == 1:
                break
        added.append(megabytes("VmHWM") - before)

    first = run_trial(train, tmp_path, epochs=2)
    assert resume(train, first).curve("score") == [3] and first.path(2).stat().st_size > 127 * 2**20
    assert max(added) < 32
