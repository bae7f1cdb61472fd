"""Copies of the weights that were scored, which a callback may since have swapped for those that train."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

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


@contextlib.contextmanager
def as_state_dict(model: nn.Module, weights: Weights) -> Iterator[None]:
    """Meanwhile `model.state_dict()` gives these weights, so a checkpoint does. The model is not changed."""

    def replace(module: nn.Module, state: Weights, prefix: str, _: Any) -> None:
        if not prefix:
            state.clear()
            state.update(weights)

    with model.register_state_dict_post_hook(replace):
        yield
