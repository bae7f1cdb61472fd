"""Turns a captured call into a program that runs without the model's code, by `torch.export`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from tune.worker.forward_pass import Call

Arrays = np.ndarray | dict[str, np.ndarray]

# An exported dimension of 0 or 1 would be fixed at that size.
_EXAMPLE_ROWS = 2


class _ByName(nn.Module):
    """Takes named tensors and gives one tensor or named ones, which is all that MLflow can serve."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        self.model = call.model
        parameters = inspect.signature(call.model.forward).parameters.values()
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._args = {named[i] if i < len(named) else f"input_{i}": arg for i, arg in enumerate(call.args)}
        self._kwargs = call.kwargs

    def inputs(self) -> dict[str, torch.Tensor]:
        return _tensors(self._args | self._kwargs, "")

    def forward(self, inputs: dict[str, torch.Tensor]) -> Any:
        output = self.model(*_filled(self._args, "", inputs).values(), **_filled(self._kwargs, "", inputs))
        name = "" if isinstance(output, Mapping) else "output"
        return output if torch.is_tensor(output) else _tensors(output, name)


def export(call: Call, path: Path) -> tuple[dict[str, np.ndarray], Arrays, dict[str, tuple[int, ...]]]:
    """Returns an example's inputs, its output, and each input's shape, with -1 where any size will do."""
    model = _ByName(call).eval()
    inputs = {name: _example(tensor) for name, tensor in model.inputs().items()}
    if not inputs:
        raise ValueError("the model's input holds no tensor")
    free = {name: dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for name, tensor in inputs.items()}
    with torch.no_grad():
        program = torch.export.export(model, (inputs,), dynamic_shapes=(free,))
        output = program.module()(inputs)
        message = "its exported form gives other outputs"
        torch.testing.assert_close(output, model(inputs), equal_nan=True, msg=message)
    nodes = {node.name: node for node in program.graph.nodes}
    shapes = {
        name: tuple(int(size) if is_concrete_int(size) else -1 for size in nodes[node].meta["val"].shape)
        for name, node in zip(inputs, program.graph_signature.user_inputs, strict=True)
    }
    # The example is the user's data, which should not travel with the model.
    program.example_inputs = (({name: torch.zeros_like(tensor) for name, tensor in inputs.items()},), {})
    torch.export.save(program, path)
    return _arrays(inputs), _arrays(output), shapes


def _example(tensor: torch.Tensor) -> torch.Tensor:
    """A batch of one row is doubled. A larger one stays whole: its first dimension may not be the batch."""
    alone = tensor.ndim and len(tensor) == 1
    return (torch.cat([tensor] * _EXAMPLE_ROWS) if alone else tensor).detach().clone().contiguous()


def _arrays(value: Any) -> Any:
    return value.numpy() if torch.is_tensor(value) else {name: part.numpy() for name, part in value.items()}


def _parts(value: Any, path: str) -> dict[Any, str]:
    places = range(len(value)) if isinstance(value, list | tuple) else ()
    keys = value if isinstance(value, Mapping) else places
    return {key: f"{path}_{key}" if path else str(key) for key in keys}


def _tensors(value: Any, path: str) -> dict[str, torch.Tensor]:
    if torch.is_tensor(value):
        return {path: value}
    parts = _parts(value, path).items()
    return {name: tensor for key, inner in parts for name, tensor in _tensors(value[key], inner).items()}


def _filled(value: Any, path: str, tensors: Mapping[str, torch.Tensor]) -> Any:
    """The value with these tensors in place of its own."""
    if torch.is_tensor(value):
        return tensors[path]
    parts = {key: _filled(value[key], inner, tensors) for key, inner in _parts(value, path).items()}
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(parts.values())
    return parts if isinstance(value, Mapping) else value
