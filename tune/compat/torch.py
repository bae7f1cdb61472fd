"""Patches of torch, and uses of its private names."""

import contextlib
import importlib
import inspect
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from tune.compat.patching import patched

# The only class that every batch norm has in common, also the lazy and the synchronized ones.
BatchNorm = _BatchNorm
# The attribute under which torch.compile's wrapper holds the model. It is also in its state dict's keys.
COMPILED_MODEL = "_orig_mod"
_start_group, _end_group = dist.init_process_group, dist.destroy_process_group


def changes_of(tensor: torch.Tensor) -> int:
    """How often the tensor has been changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def members_of(layer: nn.Module) -> dict[str, Any]:
    """Its own parameters, buffers and layers. The public calls take many times as long."""
    return {**layer._parameters, **layer._buffers, **layer._modules}


def stored_tensors_of(layer: nn.Module) -> list[Any]:
    """Those of its own that are in its state dict."""
    buffers = (one for name, one in layer._buffers.items() if name not in layer._non_persistent_buffers_set)
    return [*layer._parameters.values(), *buffers]


def hooks_of(layer: nn.Module) -> list[Any]:
    tables = layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks
    return [hook for table in tables for hook in table.values()]


def has_persistent_workers(loader: Any) -> bool:
    """Whether they have been started."""
    return loader._iterator is not None


def import_compiler() -> None:
    """Imports what the first optimizer and the first checkpoint would, so that no trial spends that time."""
    for module in ("torch._dynamo", "torch.utils.serialization", "torch.profiler._cupti_monitor"):
        with contextlib.suppress(ModuleNotFoundError):  # the last is new in torch 2.13
            importlib.import_module(module)


def is_compile_wrapper(module: nn.Module) -> bool:
    """Whether `torch.compile` returned this module. By name, because importing the class costs a second."""
    return type(module).__name__ == "OptimizedModule"


def is_compiled(module: nn.Module) -> bool:
    """Whether the module is compiled, by a wrapper, by `module.compile()` or by Lightning."""
    marks = (COMPILED_MODEL, "_compiled_call_impl", "_compiler_ctx")
    return any(getattr(module, mark, None) is not None for mark in marks)


def no_buffer_sync_in_forward() -> dict[str, bool]:
    """DDP's argument for it, which torch 2.13 has split off from `broadcast_buffers`."""
    known = inspect.signature(nn.parallel.DistributedDataParallel).parameters
    return {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}


def takes_step_hooks(optimizer: Any) -> bool:
    """Whether `register_step_post_hook` works. It does not on a subclass that skips `Optimizer.__init__`."""
    return "_optimizer_step_post_hooks" in vars(optimizer)


def composed_modules() -> Any:
    """torch's table of the modules that `fully_shard` and the like have changed."""
    return getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})


def replace_batch_sampler(loader: Any, batch_sampler: Any) -> None:
    """A loader that is made with a batch sampler has no `batch_size`, which scripts read."""
    vars(loader)["batch_sampler"] = batch_sampler


def is_made_again(key: Any, value: Any) -> bool:
    """For an entry of a state dict. In torch 2.9, `SWALR` has a function there that it does not need."""
    is_anneal = isinstance(key, str) and key == "anneal_func"
    return is_anneal and getattr(value, "__module__", None) == "torch.optim.swa_utils"


def copy_module_versions(source: Mapping[Any, Any], target: Any) -> None:
    """Copies the versions that a state dict carries as an attribute, and that `load_state_dict` reads."""
    if hasattr(source, "_metadata"):
        target._metadata = source._metadata


def watching_files(
    saving: Callable[[Any], AbstractContextManager[None]],
    loading: Callable[[Any], AbstractContextManager[None]],
) -> AbstractContextManager[None]:
    """Tells of the files of `torch.save` and `torch.load`. torch has no hook for that."""

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with saving(f):
            torch.serialization.save(obj, f, *args, **kwargs)

    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        with loading(f):
            return torch.serialization.load(f, *args, **kwargs)

    return patched(torch, save=save, load=load)


def seed_all_devices(seed: int) -> None:
    """`torch.manual_seed`, less the millisecond in which it formats the stack for each unused device."""
    with patched(traceback, format_stack=lambda *_, **__: []):
        torch.manual_seed(seed)


@contextlib.contextmanager
def wrapping_seed_functions(wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
    """Also those of NumPy and Python. Nothing else tells which line of a script sets a seed."""
    with (
        patched(torch, manual_seed=wrap("torch", torch.manual_seed)),
        patched(np.random, seed=wrap("numpy", np.random.seed)),
        patched(random, seed=wrap("python", random.seed)),
    ):
        yield


def start_group(*args: Any, **kwargs: Any) -> None:
    """`init_process_group` itself, also while that is replaced."""
    _start_group(*args, **kwargs)


@contextlib.contextmanager
def sharing_the_process_group(start: Callable[[], None]) -> Iterator[None]:
    """Makes a script's `init_process_group` join the workers' group, and never end it.

    `start` is called if there is none yet.
    """

    def join(*_: Any, **__: Any) -> None:
        if not dist.is_initialized():
            start()

    with (
        patched(dist, init_process_group=join, destroy_process_group=_leave_group),
        # `fully_shard` and `init_device_mesh` start a group by these names, from torchrun's address.
        patched(dist.distributed_c10d, init_process_group=join),
        patched(dist.device_mesh, init_process_group=join),
    ):
        yield


def _leave_group(group: Any = None) -> None:
    if group is not None and group is not dist.group.WORLD:
        _end_group(group)
