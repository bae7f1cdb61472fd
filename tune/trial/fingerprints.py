"""Short digests of the values that a variable holds, by which two moments or two processes are compared."""

import argparse
import contextlib
import hashlib
import operator
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import GeneratorType, SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, Dataset, Sampler

from tune.system.sources import is_users_class
from tune.trial.compat.torch import LOADER_ITERATOR, batches_yielded
from tune.trial.fsdp import local
from tune.trial.portable import GENERATORS, generator_state
from tune.trial.tensors import is_plain

# Bounds that keep the cost at milliseconds, whatever the size of the data.
_SAMPLED_ELEMENTS, _MOST_ITEMS, _MOST_VALUES, _DEEPEST = 4096, 32, 4000, 5
_OPEN_TO_US = (SimpleNamespace, argparse.Namespace, DataLoader, Dataset, Sampler)

Kind = Literal["unset", "flag", "count", "plain", "size", "type", "state"]


@dataclass(frozen=True)
class Fingerprint:
    """The digest of one value."""

    kind: Kind
    digest: str
    # An attribute of some object, which its own methods may well reset before they use it.
    attribute: bool
    # The object itself, unless it is a plain value.
    source: Any = None


def sample(tensor: torch.Tensor, count: int = _SAMPLED_ELEMENTS) -> torch.Tensor:
    """Evenly spread elements of this rank's part, on its device. Empty for a tensor that has none to give."""
    tensor = local(tensor)
    if not is_plain(tensor) or not tensor.untyped_storage().nbytes():  # FSDP frees a storage in place
        return torch.empty(0, device="cpu")
    flat = tensor.detach()
    flat = flat[:: max(1, len(flat) // count)] if flat.ndim > 1 else flat
    # An odd stride, or it would meet only a few columns.
    stride = flat.numel() // count | 1
    if flat.is_contiguous() or stride == 1:
        return flat.reshape(-1)[::stride]
    places = torch.arange(0, flat.numel(), stride, device=flat.device)
    return flat[torch.unravel_index(places, flat.shape)]  # where `reshape` would copy it whole


def fingerprints(name: str, value: Any, restored: Container[int] = ()) -> dict[str, Fingerprint]:
    """By path, such as `self.step`. `restored` has the ids of objects that need no look inside."""
    with torch.no_grad():
        return dict(islice(_Walk(restored).visit(name, value, _DEEPEST, False), _MOST_VALUES))


def all_fingerprints(variables: Mapping[str, Any]) -> dict[str, Fingerprint]:
    return {path: found for item in variables.items() for path, found in fingerprints(*item).items()}


def is_open_to_us(value: Any) -> bool:
    """Whether an object's attributes are the user's, and not a library's own business."""
    return _is_users(value) or isinstance(value, _OPEN_TO_US)


def _is_table(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "iloc")


def _hashed(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _digest(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        part = sample(value).to("cpu").clone(memory_format=torch.contiguous_format)
        return _hashed(part.view(torch.uint8).numpy().tobytes() if len(part) else b"")
    if _is_table(value):
        return _hashed(f"{value.shape} {value.iloc[:: len(value) // _MOST_ITEMS | 1].to_csv()}".encode())
    if isinstance(value, np.ndarray):
        elements = value.flat[:: value.size // _SAMPLED_ELEMENTS | 1]
        return _hashed(b"" if value.dtype.hasobject else elements.tobytes())
    if isinstance(value, GENERATORS):
        state = generator_state(value)
        if isinstance(state, dict):
            state = [np.asarray(part).tolist() for part in state["state"].values()]
        return _hashed(state.numpy().tobytes() if torch.is_tensor(state) else repr(state).encode())
    return _hashed(repr(value).encode(errors="backslashreplace"))


class _Walk:
    def __init__(self, restored: Container[int]) -> None:
        self._restored = restored
        self._seen: dict[int, Any] = {}

    def visit(self, path: str, value: Any, depth: int, attribute: bool) -> Iterator[tuple[str, Fingerprint]]:
        if value is None or isinstance(value, int | float | str | bytes | Enum | PurePath | np.generic):
            kind: Kind = "count" if isinstance(value, int | np.integer) else "plain"
            kind = "unset" if value is None else "flag" if isinstance(value, bool) else kind
            yield path, Fingerprint(kind, _digest(value), attribute)
        elif id(value) in self._restored and not isinstance(value, nn.Module) and not _is_users(value):
            yield path, Fingerprint("type", "restored", attribute, value)
        elif isinstance(value, (torch.Tensor, np.ndarray, *GENERATORS)) or _is_table(value):
            with contextlib.suppress(Exception):  # such as SystemRandom, which has no state
                yield (
                    path,
                    Fingerprint("state", _digest(value), attribute and not _is_generator(value), value),
                )
        elif depth and id(value) not in self._seen:
            self._seen[id(value)] = value
            try:
                yield from self._visit_parts(path, value, depth - 1, attribute)
            except Exception:  # the user's own `state_dict` or `__len__`, which need not work yet
                return

    def _visit_parts(
        self, path: str, value: Any, depth: int, attribute: bool
    ) -> Iterator[tuple[str, Fingerprint]]:
        if isinstance(value, dict):
            yield path, Fingerprint("size", str(len(value)), attribute, value)
            for key, item in [*islice(dict.items(value), _MOST_ITEMS)]:
                if isinstance(key, str | int | tuple):
                    yield from self.visit(f"{path}[{key!r}]", item, depth, attribute)
        elif isinstance(value, list | tuple | deque | set):
            yield path, Fingerprint("plain", str(len(value)), attribute, value)
            for index, item in enumerate([] if isinstance(value, set) else [*islice(value, _MOST_ITEMS)]):
                yield from self.visit(f"{path}[{index}]", item, depth, attribute)
        elif isinstance(value, nn.Module):
            yield from self._visit_module(path, value, depth)
        elif isinstance(value, torch.optim.Optimizer | LRScheduler | torch.amp.GradScaler):
            yield from self.visit(f"{path} (state)", value.state_dict(), _DEEPEST, False)
        else:
            yield path, Fingerprint("type", _outline(value), attribute, value)
            for name, item in _attributes(value).items():
                yield from self.visit(f"{path}.{name}", item, depth, True)

    def _visit_module(self, path: str, model: nn.Module, depth: int) -> Iterator[tuple[str, Fingerprint]]:
        frozen = [parameter.requires_grad for parameter in model.parameters()]
        yield path, Fingerprint("type", "Module", False, model)
        yield f"{path}.requires_grad", Fingerprint("plain", _digest(frozen), False)
        for prefix, module in model.named_modules(prefix=path):
            for name, item in [*vars(module).items()]:
                if _is_users(module) and name not in _MODULE_INTERNALS:
                    yield from self.visit(f"{prefix}.{name}", item, min(depth, 2), True)
                elif isinstance(item, float):  # such as a dropout rate
                    yield from self.visit(f"{prefix}.{name}", item, 0, False)
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if id(tensor) not in self._restored:
                yield from self.visit(f"{path} ({name})", tensor, 0, False)


_MODULE_INTERNALS = frozenset(vars(nn.Module()))


def _is_generator(value: Any) -> bool:
    return isinstance(value, GENERATORS)


def _is_users(value: Any) -> bool:
    return is_users_class(value if isinstance(value, type) else type(value))


def _outline(value: Any) -> str:
    """An object's type, and for a loader or an iterator, its size or its place."""
    if isinstance(value, DataLoader):
        return f"DataLoader {value.batch_size} {operator.length_hint(value.dataset)}"
    if isinstance(value, Iterator):
        return f"{type(value).__name__} {operator.length_hint(value)} {batches_yielded(value)}"
    return type(value).__name__


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, GeneratorType):
        return dict(value.gi_frame.f_locals) if value.gi_frame else {}
    if not is_open_to_us(value):
        return {}
    # A class's plain attributes are the first values of its instances'.
    shared = {
        name: item for name, item in vars(type(value)).items() if isinstance(item, int | float | str | None)
    }
    own = (shared if _is_users(type(value)) else {}) | dict(getattr(value, "__dict__", {}))
    return {name: item for name, item in own.items() if not name.startswith("__") and name != LOADER_ITERATOR}
