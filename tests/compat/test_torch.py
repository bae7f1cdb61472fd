"""What we lean on in torch."""

import contextlib
import traceback
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn

from tune.compat import torch as compat
from tune.distributed.context import start_group


def test_every_batch_norm_has_the_base_class():
    kinds = [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm]
    assert all(issubclass(kind, compat.BatchNorm) for kind in kinds)
    assert not issubclass(nn.InstanceNorm2d, compat.BatchNorm)


def test_a_compiled_model_is_recognized():
    model = nn.Linear(1, 1)
    wrapper = torch.compile(model, backend="eager")
    assert compat.is_compile_wrapper(wrapper) and getattr(wrapper, compat.COMPILED_MODEL) is model
    assert f"{compat.COMPILED_MODEL}.weight" in wrapper.state_dict()
    assert compat.is_compiled(wrapper) and not compat.is_compiled(model)
    model.compile(backend="eager")
    assert compat.is_compiled(model)


def test_an_optimizer_takes_step_hooks_once_it_is_initialized():
    assert compat.takes_step_hooks(torch.optim.SGD(nn.Linear(1, 1).parameters()))
    assert not compat.takes_step_hooks(object.__new__(torch.optim.SGD))


def test_a_state_dict_carries_its_modules_versions():
    state = nn.BatchNorm1d(1).state_dict()
    compat.copy_module_versions(state, copy := OrderedDict(state))
    assert vars(copy) == vars(state) != {}


def test_a_watched_save_still_saves(tmp_path):
    seen = []

    def watch(file):
        return contextlib.nullcontext(seen.append(file))

    with compat.watching_files(watch, watch):
        torch.save([1], tmp_path / "a.pt")
        assert torch.load(tmp_path / "a.pt") == [1]
    assert seen == [tmp_path / "a.pt"] * 2


def test_a_scripts_own_process_group_calls_share_one_group():
    with compat.sharing_the_process_group(lambda: start_group(cuda=False)):
        dist.init_process_group("nccl")
        dist.destroy_process_group()
        assert (dist.get_backend(), dist.get_world_size()) == ("gloo", 1)
    dist.destroy_process_group()


def test_seeding_is_torchs_own_and_reads_no_stack(monkeypatch):
    torch.manual_seed(7)
    expected, plain = torch.rand(3), traceback.format_stack
    with monkeypatch.context() as patch:
        patch.setattr(traceback, "extract_stack", None)
        compat.seed_all_devices(7)
    assert torch.equal(torch.rand(3), expected) and traceback.format_stack is plain
