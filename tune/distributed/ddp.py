"""Puts a model in DDP, and sees through that wrapper and torch.compile's."""

import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tune.compat import torch as torch_compat
from tune.distributed import fsdp
from tune.distributed.context import DistContext

# A sharded model has no wrapper, and may be prepared more than once.
_sharing_buffers: WeakSet[nn.Module] = WeakSet()


class _SeeThrough(DistributedDataParallel):
    """Lets a script use its model's own attributes, as it does on one worker, where that is safe."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._built = True

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
        found = getattr(self.module, name)
        if isinstance(found, nn.Module):
            raise AttributeError(f"the model is wrapped in DDP. Write trial.unwrap(model).{name}")
        return partial(_without_gradients, found) if inspect.ismethod(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        is_the_models = vars(self).get("_built") and name not in vars(self) and name in vars(self.module)
        setattr(self.module, name, value) if is_the_models else super().__setattr__(name, value)


def _without_gradients(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    def refuse(_: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            f"model.{method.__name__}() bypasses DDP, so the workers would not share its gradients. "
            "Call it from the model's forward, or under torch.no_grad()"
        )

    with torch.autograd.graph.saved_tensors_hooks(refuse, lambda saved: saved):
        return method(*args, **kwargs)


def wrap(model: nn.Module, dist_context: DistContext, options: Mapping[str, Any]) -> nn.Module:
    if isinstance(model, DistributedDataParallel):
        model = model.module
    fsdp.refuse_unsupported(model, "trial.prepare: the model")
    if fsdp.is_sharded(model):
        return _with_shared_buffers(model, dist_context, options)
    model.to(dist_context.device)
    if dist_context.size == 1 or not any(parameter.requires_grad for parameter in model.parameters()):
        return model
    device_ids = [dist_context.device] if dist_context.device.type == "cuda" else None
    options = {"device_ids": device_ids, **options}
    shares = {"broadcast_buffers": options.pop("forward_sync_buffers", options.get("broadcast_buffers"))}
    wrapper = _SeeThrough(model, **options | torch_compat.no_buffer_sync_in_forward())
    return _with_shared_buffers(wrapper, dist_context, shares)


def _with_shared_buffers(
    model: nn.Module, dist_context: DistContext, options: Mapping[str, Any]
) -> nn.Module:
    wanted = dist_context.size > 1 and options.get("broadcast_buffers") is not False
    if wanted and any(True for _ in model.buffers()) and model not in _sharing_buffers:
        _sharing_buffers.add(model)
        model.register_forward_hook(_share_buffers)
    return model


def _share_buffers(wrapper: nn.Module, _inputs: Any, _output: Any) -> None:
    """Copies rank 0's buffers to all ranks after a training pass, where DDP would do it before the next.

    Validation then has no collective to hang in, whichever ranks run it, and all of them score
    the batch-norm statistics that the checkpoint holds.
    """
    if not (torch.is_grad_enabled() and unwrap(wrapper).training):
        return
    by_type = defaultdict(list)
    for buffer in wrapper.buffers():
        # Through .data, or autograd would refuse the backward pass that follows.
        by_type[buffer.dtype].append(buffer.data)
    for buffers in by_type.values():
        flat = torch.cat([buffer.flatten() for buffer in buffers])
        dist.broadcast(flat, src=0)
        for buffer, part in zip(buffers, flat.split([buffer.numel() for buffer in buffers]), strict=True):
            buffer.copy_(part.view_as(buffer))


def _inner_name(module: nn.Module) -> str | None:
    if isinstance(module, DistributedDataParallel | nn.DataParallel):
        return "module"
    return torch_compat.COMPILED_MODEL if torch_compat.is_compile_wrapper(module) else None


def unwrap(model: nn.Module) -> nn.Module:
    while name := _inner_name(model):
        model = getattr(model, name)
    return model


def plain_state_dict(model: nn.Module) -> dict[str, Any]:
    """The state dict that the model would have with no wrapper, at any depth."""
    model = unwrap(model)
    state = model.state_dict()
    wrapped = _wrapped_paths(model)
    return OrderedDict((_plain(key, wrapped), value) for key, value in state.items()) if wrapped else state


def load_plain_state_dict(model: nn.Module, state: Mapping[str, Any]) -> None:
    model = unwrap(model)
    if wrapped := _wrapped_paths(model):
        keys = {_plain(key, wrapped): key for key in model.state_dict()}
        state = {keys.get(key, key): value for key, value in state.items()}
    model.load_state_dict(state)


def _wrapped_paths(model: nn.Module) -> set[str]:
    modules = model.named_modules(remove_duplicate=False)
    return {f"{path}.{name}".lstrip(".") for path, module in modules if (name := _inner_name(module))}


def _plain(key: str, wrapped: set[str]) -> str:
    parts = key.split(".")
    return ".".join(part for end, part in enumerate(parts, 1) if ".".join(parts[:end]) not in wrapped)
