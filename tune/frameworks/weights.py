"""Copies of the weights that were scored, which a callback may since have swapped for those that train."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from tune.trial.compat.torch import is_compiled

Weights = dict[str, Any]


def copied(weights: Weights) -> Weights:
    """A copy, on the CPU, that later training cannot change."""
    result = copy.copy(weights)  # a state dict carries its modules' versions as an attribute
    for name, value in weights.items():
        result[name] = value.detach().to("cpu", copy=True) if torch.is_tensor(value) else copy.deepcopy(value)
    return result


def same(one: Any, other: Any) -> bool:
    """Whether two tensors, plain values or containers of them are certainly equal."""
    if torch.is_tensor(one) and torch.is_tensor(other):
        comparable = one.dtype == other.dtype and one.layout == other.layout == torch.strided
        return one is other or (comparable and torch.equal(one, other.to(one.device)))
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and (one == other) is True


def differing(weights: Weights, base: Weights) -> Weights:
    """The entries that `base` lacks, or has with another value."""
    return {name: value for name, value in weights.items() if name not in base or not same(value, base[name])}


def weights_used(model: nn.Module, step: Callable[[], Any]) -> tuple[Any, Weights]:
    """Runs the step. Returns its result, and a copy of the weights with which it called the model.

    Those are the weights it began with, unless it swapped others in for every call, as `torch_ema` does.
    """
    before = copied(model.state_dict())
    if any(is_compiled(part) for part in model.modules()):
        return step(), before  # a hook would have it compiled again
    names = {id(tensor): name for name, tensor in model.named_parameters() if tensor.requires_grad}
    names = {key: name for key, name in names.items() if name in before}
    watched: list[torch.Tensor] = []
    used: list[Weights] = []

    def look(part: nn.Module, _: Any) -> None:
        if torch.compiler.is_compiling() or (used and used[0] is before):
            return
        for tensor in part.parameters(recurse=False):
            if id(tensor) in names and not watched:
                watched.append(tensor)
            if watched and tensor is watched[0]:
                if same(tensor, before[names[id(tensor)]]):
                    used[:] = [before]
                elif not used:
                    used.append(copied(model.state_dict()))

    # A hook on the modules themselves would turn off the fast path of PyTorch's transformer layers.
    with register_module_forward_pre_hook(look):
        result = step()
    return result, used[0] if used else before


@contextlib.contextmanager
def as_state_dict(model: nn.Module, weights: Weights) -> Iterator[None]:
    """Meanwhile `model.state_dict()` gives these weights, so a checkpoint does. The model is not changed."""

    def replace(module: nn.Module, state: Weights, prefix: str, _: Any) -> None:
        if not prefix:
            state.clear()
            state.update(weights)

    with model.register_state_dict_post_hook(replace):
        yield
