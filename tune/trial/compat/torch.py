"""Patches of torch, and uses of its private names."""

import contextlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _config_module

from tune.system.patching import patched

# The only class that every batch norm has in common, also the lazy and the synchronized ones.
BatchNorm = _BatchNorm
# The attribute under which torch.compile's wrapper holds the model. It is also in its state dict's keys.
COMPILED_MODEL = "_orig_mod"
# The attribute under which a loader holds its persistent workers.
LOADER_ITERATOR = "_iterator"

# Parents come first, since an operation's precision follows its parent's unless it is set itself.
_PRECISIONS = [
    ("generic", "all"),
    *((backend, part) for backend in ("cuda", "mkldnn") for part in ("all", "matmul", "conv", "rnn")),
]
_NO_SWITCHES = ("_get_thread_name", "_get_tracing_state")
_start_group, _end_group = dist.init_process_group, dist.destroy_process_group

GetAndSet = tuple[Callable[[], Any], Callable[[Any], Any]]


def native_switches() -> dict[str, GetAndSet]:
    """The process-wide switches of torch's C++ side. Nothing public lists them, so they are found by name."""
    native: Any = torch._C
    switches: dict[str, GetAndSet] = {}
    for name in dir(native):
        if name.startswith("_get_") and name not in _NO_SWITCHES and hasattr(native, f"_set_{name[5:]}"):
            get = getattr(native, name)
            if _takes_no_arguments(get):
                switches[name[5:]] = get, partial(_set, getattr(native, f"_set_{name[5:]}"))
    for backend, part in _PRECISIONS:
        get = partial(native._get_fp32_precision_getter, backend, part)
        switches[f"{backend} {part} precision"] = get, partial(_set_precision, backend, part)
    for kernel in ("flash", "mem_efficient", "math", "cudnn", "fa3", "overrideable"):
        if get_kernel := getattr(native, f"_get_{kernel}_sdp_enabled", None):
            switches[f"{kernel} attention"] = get_kernel, getattr(native, f"_set_sdp_use_{kernel}")
    return switches


def _takes_no_arguments(get: Callable[[], Any]) -> bool:
    try:
        with contextlib.suppress(RuntimeError):  # an old TF32 switch, while a new one contradicts it
            get()
    except TypeError:
        return False
    return True


def _set(setter: Callable[..., Any], value: Any) -> None:
    setter(*(value if isinstance(value, tuple) else [value]))


def _set_precision(backend: str, part: str, value: str) -> None:
    """Lets it follow its parent again where that gives the value, and pins it only otherwise."""
    native: Any = torch._C
    native._set_fp32_precision_setter(backend, part, "none")
    if native._get_fp32_precision_getter(backend, part) != value:
        native._set_fp32_precision_setter(backend, part, value)


def cudnn_precision_is_pinned() -> bool:
    """Whether cuDNN's precision has been set, after which it ignores `torch.backends.fp32_precision`.

    torch does not say so, and the only way to find out is to change the parent's for a moment.
    """
    backends: Any = torch.backends
    before, backends.fp32_precision = backends.fp32_precision, "ieee"
    pinned = backends.cudnn.conv.fp32_precision != "ieee"
    backends.fp32_precision = before
    return bool(pinned)


def set_default_device(device: torch.device) -> None:
    """For the CPU it sets none. torch 2.9 then leaves a None behind, on which `get_default_device` fails."""
    torch.set_default_device(None if device.type == "cpu" else device)
    if device.type == "cpu":
        del torch._GLOBAL_DEVICE_CONTEXT.device_context


def dispatch_modes() -> int:
    """How many dispatch modes are active. torch has no public count."""
    return torch._C._len_torch_dispatch_stack()


def global_hook_tables() -> list[dict[Any, Any]]:
    """The hooks on all modules and all optimizers. Only a hook's own handle can remove it in public."""
    modules = (sys.modules["torch.nn.modules.module"], sys.modules["torch.optim.optimizer"])
    tables = [table for m in modules for name, table in vars(m).items() if name.startswith("_global_")]
    return [table for table in tables if isinstance(table, dict)]


def import_compiler() -> None:
    """Imports what the first optimizer would, so that no trial spends those seconds."""
    importlib.import_module("torch._dynamo")


def save_compiler_state() -> Callable[[], None]:
    """Returns a function that resets the compiler, and puts back its settings and its stance."""

    def stance() -> Any:
        return getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)

    before, settings = stance(), {key: entry.user_override for key, entry in _settings().items()}

    def restore() -> None:
        # It gives up on a function after 8 compilations in a process. The caches on disk stay.
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
            sys.modules["torch._dynamo.eval_frame"]._set_stance(before or type(stance())())
        for key, entry in _settings().items():
            entry.user_override = settings.get(key, _config_module._UNSET_SENTINEL)

    return restore


def _settings() -> dict[tuple[str, str], Any]:
    """Those of `torch._dynamo.config` and the like. In newer releases they end with the trial's context."""
    found: dict[tuple[str, str], Any] = {}
    for name in _config_modules(tuple(sys.modules)):
        entries = (
            sys.modules[name]._config if isinstance(sys.modules[name], _config_module.ConfigModule) else {}
        )
        found |= {
            (name, key): entry
            for key, entry in entries.items()
            if not isinstance(entry.user_override, ContextVar)
        }
    return found


@lru_cache(1)
def _config_modules(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.endswith("config") and name.startswith("torch.")]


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


def batches_yielded(iterator: Any) -> int | str:
    """How far a loader's iterator has come, which it does not tell in public. Empty for other iterators."""
    return getattr(iterator, "_num_yielded", "")


def composed_modules() -> Any:
    """torch's table of the modules that `fully_shard` and the like have changed. Each can enter it once."""
    return getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})


def replace_batch_sampler(loader: Any, batch_sampler: Any) -> None:
    """A loader that is made with a batch sampler has no `batch_size`, which scripts read."""
    vars(loader)["batch_sampler"] = batch_sampler


def is_made_again(key: Any, value: Any) -> bool:
    """For an entry of a state dict. In torch 2.9, `SWALR` has a function there that it does not need."""
    return (
        isinstance(key, str)
        and key == "anneal_func"
        and getattr(value, "__module__", None) == "torch.optim.swa_utils"
    )


def copy_module_versions(source: Mapping[Any, Any], target: Any) -> None:
    """Copies the versions that a state dict carries as an attribute, and that `load_state_dict` reads."""
    if hasattr(source, "_metadata"):
        target._metadata = source._metadata


def watching_save(on_save: Callable[[Any], None]) -> AbstractContextManager[None]:
    """Tells `on_save` where `torch.save` is about to write. torch has no hook for that."""

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        on_save(f)
        torch.serialization.save(obj, f, *args, **kwargs)

    return patched(torch, save=save)


def seed_all_devices(seed: int) -> None:
    """`torch.manual_seed`, less the millisecond in which it formats the stack for each unused device."""
    with patched(traceback, format_stack=lambda *_, **__: []):
        torch.manual_seed(seed)


def replacing_manual_seed(manual_seed: Callable[..., Any]) -> AbstractContextManager[None]:
    """Replaces `torch.manual_seed`. Nothing else tells which line of a script sets a seed."""
    return patched(torch, manual_seed=manual_seed)


@contextlib.contextmanager
def sharing_the_process_group() -> Iterator[None]:
    """Makes a script's own start and end of the process group do nothing, as the group outlives the trial."""
    had_one = dist.is_initialized()
    try:
        with without_own_groups():
            yield
    finally:
        if dist.is_initialized() and not had_one:
            _end_group()


@contextlib.contextmanager
def without_own_groups() -> Iterator[None]:
    """Makes `init_process_group` join the workers' group, and `destroy_process_group` leave it running."""
    with (
        patched(dist, init_process_group=_join_group, destroy_process_group=_leave_group),
        # `fully_shard` and `init_device_mesh` start a group by these names, from torchrun's address.
        patched(dist.distributed_c10d, init_process_group=_join_group),
        patched(dist.device_mesh, init_process_group=_join_group),
    ):
        yield


def _join_group(*_: Any, **__: Any) -> None:
    if not dist.is_initialized():  # outside Ray there is one worker, and no group yet
        both = torch.cuda.is_available() and dist.is_nccl_available()
        _start_group("cpu:gloo,cuda:nccl" if both else "gloo", store=dist.HashStore(), rank=0, world_size=1)


def _leave_group(group: Any = None) -> None:
    if group is not None and group is not dist.group.WORLD:
        _end_group(group)
