"""Copies of the weights that were scored, which a callback may since have swapped for those that train."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from tune.checkpoint import tensors
from tune.compat.torch import is_compiled
from tune.distributed.fsdp import is_dtensor, is_sharded
from tune.trial.trial import Trial, job_of

Weights = dict[str, Any]


def copied(weights: Weights, trial: Trial) -> Weights:
    """A copy that later training cannot change. A large one is on disk: load it with `load`."""
    result = copy.copy(weights)  # a state dict carries its modules' versions as an attribute
    whole = {
        name: value for name, value in weights.items() if torch.is_tensor(value) and not is_dtensor(value)
    }
    folder = job_of(trial).files.folder.path  # which has room for a checkpoint
    result.update(zip(whole, tensors.set_aside([*whole.values()], folder), strict=True))
    for name in weights.keys() - whole.keys():
        value = weights[name]
        result[name] = value.detach().clone() if is_dtensor(value) else copy.deepcopy(value)
    return result


def load(model: nn.Module, weights: Weights) -> None:
    """Loads some or all of a model's weights. A sharded model takes its parts of whole ones."""
    with tensors.loading():
        model.load_state_dict(weights, strict=False)


def without_frozen(model: nn.Module, optimizers: Iterable[Any]) -> Weights:
    """The state dict without frozen parameters, which with adapters are nearly all of it."""
    optimized = {id(tensor) for one in optimizers for group in one.param_groups for tensor in group["params"]}
    state = model.state_dict()  # first, since it puts a sharded model's own parameters back
    for name, tensor in model.named_parameters(remove_duplicate=False):
        if not tensor.requires_grad and id(tensor) not in optimized:
            state.pop(name, None)
    return state


def same(one: Any, other: Any) -> bool:
    """Whether two tensors, plain values or containers of them are certainly equal.

    For sharded tensors every rank must call it, and all get the same answer.
    """
    if torch.is_tensor(one) and torch.is_tensor(other):
        if tensors.is_plain(one) and tensors.is_plain(other):
            return one is other or tensors.equal(one, other)
        comparable = one.dtype == other.dtype and one.layout == other.layout == torch.strided
        comparable = comparable and is_dtensor(one) == is_dtensor(other)
        return one is other or (comparable and torch.equal(one, other.to(one.device)))
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and (one == other) is True


def differing(weights: Weights, base: Weights) -> Weights:
    """The entries that `base` lacks, or has with another value."""
    return {name: value for name, value in weights.items() if name not in base or not same(value, base[name])}


def weights_used(
    model: nn.Module, step: Callable[[], Any], take_copy: Callable[[], Weights]
) -> tuple[Any, Weights]:
    """Runs the step. Returns its result, and a copy of the weights with which it called the model.

    Those are the weights it began with, unless it swapped others in for every call, as `torch_ema` does.
    """
    before = take_copy()
    # A hook would have a compiled model compiled again, and would see a sharded one's passing copies.
    if is_sharded(model) or any(is_compiled(part) for part in model.modules()):
        return step(), before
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
                    used.append(take_copy())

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
