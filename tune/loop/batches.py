"""Batches of any shape: tensors, tuples and dicts, to any depth."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from tune.errors import InputError, did_you_mean

_USUAL_TARGETS = ("target", "label", "labels")
_CPU = torch.device("cpu")


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor | PackedSequence):
        return function(value)
    if isinstance(value, Mapping):
        mapped = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in value.items():
            mapped[key] = map_tensors(function, item)
        return mapped
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, type):
        mapped = {f.name: map_tensors(function, getattr(value, f.name)) for f in fields(value)}
        return replace(value, **mapped)
    return value


def to_device(batch: Any, device: torch.device) -> Any:
    if device == _CPU:
        return batch
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)


def count_rows(batch: Any) -> int:
    """The length of the batch's first tensor, or of its first list of plain values."""
    if type(batch) is list and batch and getattr(batch[0], "ndim", 0) > 0:  # as a DataLoader gives
        return batch[0].shape[0]
    if getattr(batch, "ndim", 0) or _is_column(batch):
        return len(batch)
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    if is_dataclass(batch):
        batch = vars(batch)
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return next(filter(None, map(count_rows, parts)), 0)


def join(parts: Sequence[Any]) -> Any:
    """Batches as one. Tensors that differ in shape become a list of their rows."""
    first = parts[0]
    if isinstance(first, torch.Tensor):
        if len({part.shape[1:] for part in parts}) == 1:
            return torch.cat([torch.atleast_1d(part) for part in parts])
        return [row for part in parts for row in part]
    if isinstance(first, Mapping):
        return {key: join([part[key] for part in parts]) for key in first}
    if _is_column(first):
        return [row for part in parts for row in part]
    if isinstance(first, list | tuple):
        return tuple(join(column) for column in zip(*parts, strict=True))
    return None if first is None else list(parts)


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value)


def main_output(output: Any) -> Any:
    """The prediction among a model's outputs: the first of a tuple, or the logits of a mapping."""
    if isinstance(output, Mapping):
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0] if isinstance(output, list | tuple) else output


@dataclass(frozen=True)
class Layout:
    """Which parts of a batch go to the model, and which one is the target."""

    inputs: list[str] | None
    target: str | None

    def target_of(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return batch.get(self._target_key(batch))
        return batch[-1] if isinstance(batch, list | tuple) and len(batch) > 1 else None

    def call(self, model: Callable[..., Any], batch: Any) -> Any:
        if isinstance(batch, list | tuple):
            return model(*(batch[:-1] or batch))
        if not isinstance(batch, Mapping):
            return model(batch)
        named = {key: batch[key] for key in self._input_keys(batch)}
        return model(*named.values()) if self.inputs or len(named) == 1 else model(**named)

    def first_input(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return batch[self._input_keys(batch)[0]]
        return batch[0] if isinstance(batch, list | tuple) else batch

    def with_first_input(self, batch: Any, value: Any) -> Any:
        if isinstance(batch, Mapping):
            return {**batch, self._input_keys(batch)[0]: value}
        if isinstance(batch, list | tuple):
            return getattr(batch, "_make", tuple)([value, *batch[1:]])
        return value

    def explain_no_target(self, batch: Any) -> str:
        if not isinstance(batch, Mapping):
            return "the batch has no target. Give (input, target) pairs, or a step that needs none"
        wanted = self.target or "target"
        return f"the batch has no {wanted}, only {', '.join(batch)}.{did_you_mean(wanted, batch)} Set target"

    def _target_key(self, batch: Mapping[str, Any]) -> str | None:
        return self.target or next((key for key in _USUAL_TARGETS if key in batch), None)

    def _input_keys(self, batch: Mapping[str, Any]) -> list[str]:
        for key in self.inputs or ():
            if key not in batch:
                raise InputError(f"inputs: the batch has no {key}.{did_you_mean(key, batch)}")
        target = self._target_key(batch)
        return self.inputs or [key for key in batch if key != target]
