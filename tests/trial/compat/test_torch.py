"""What we lean on in torch."""

import sys
import traceback
from collections import OrderedDict

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from tune.trial.compat import torch as compat


def test_every_batch_norm_has_the_base_class():
    kinds = [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm]
    assert all(issubclass(kind, compat.BatchNorm) for kind in kinds)
    assert not issubclass(nn.InstanceNorm2d, compat.BatchNorm)


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("cudnn_benchmark", True, lambda: torch.backends.cudnn.benchmark),
        ("flash attention", False, torch.backends.cuda.flash_sdp_enabled),
        ("mkldnn conv precision", "bf16", lambda: torch.backends.mkldnn.conv.fp32_precision),
    ],
)
def test_a_native_switch_is_the_public_one(name, value, read):
    get, set_to = compat.native_switches()[name]
    before = get()
    set_to(value)
    changed = read()
    set_to(before)
    assert changed == value != before == read()


def test_asking_whether_cudnn_is_pinned_changes_nothing():
    before = torch.backends.fp32_precision, torch.backends.cudnn.conv.fp32_precision
    compat.cudnn_precision_is_pinned()
    assert (torch.backends.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == before


def test_dispatch_modes_are_counted():
    with FlopCounterMode(display=False):
        assert compat.dispatch_modes() == 1
    assert compat.dispatch_modes() == 0


@pytest.mark.parametrize("register", [register_module_forward_hook, register_optimizer_step_post_hook])
def test_a_global_hook_is_in_the_tables(register):
    with register(print):
        assert any(print in table.values() for table in compat.global_hook_tables())


def test_the_compilers_stance_is_put_back():
    compat.import_compiler()
    restore = compat.save_compiler_state()
    torch.compiler.set_stance("force_eager")
    assert sys.modules["torch._dynamo.eval_frame"]._stance.stance == "force_eager"
    restore()
    assert sys.modules["torch._dynamo.eval_frame"]._stance.stance == "default"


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


def test_a_loader_tells_its_place_and_holds_its_iterator():
    loader = DataLoader(range(3))
    next(batches := iter(loader))
    assert compat.batches_yielded(batches) == 1 and compat.LOADER_ITERATOR in vars(loader)


def test_a_state_dict_carries_its_modules_versions():
    state = nn.BatchNorm1d(1).state_dict()
    compat.copy_module_versions(state, copy := OrderedDict(state))
    assert vars(copy) == vars(state) != {}


def test_a_watched_save_still_saves(tmp_path):
    seen = []
    with compat.watching_save(seen.append), compat.replacing_manual_seed(seen.append):
        torch.save([1], tmp_path / "a.pt")
        torch.manual_seed(7)
    assert seen == [tmp_path / "a.pt", 7] and torch.load(seen[0]) == [1]


def test_a_scripts_own_process_group_calls_share_one_group():
    with compat.sharing_the_process_group():
        dist.init_process_group("nccl")
        dist.destroy_process_group()
        assert (dist.get_backend(), dist.get_world_size()) == ("gloo", 1)
    assert not dist.is_initialized()


def test_seeding_is_torchs_own_and_reads_no_stack(monkeypatch):
    torch.manual_seed(7)
    expected, plain = torch.rand(3), traceback.format_stack
    with monkeypatch.context() as patch:
        patch.setattr(traceback, "extract_stack", None)
        compat.seed_all_devices(7)
    assert torch.equal(torch.rand(3), expected) and traceback.format_stack is plain
