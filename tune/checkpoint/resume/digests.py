"""Digests of what one value holds: a tensor, an array, a generator, or a long container of data.

Equal values have equal digests in every process. They only read: no method of the user's is called.
"""

import contextlib
import functools
import hashlib
import operator
import os
import pickle
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import PurePath
from types import GeneratorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from tune.checkpoint import tensors
from tune.checkpoint.codec import GENERATORS, generator_state
from tune.compat import torch as torch_compat
from tune.distributed.fsdp import local
from tune.system.sources import is_users_class

PLAIN = (int, float, complex, str, bytes, type(None), range, Enum, PurePath, np.generic)
CONTAINERS = (dict, list, tuple, deque, set, frozenset)
BUFFERS = (torch.Tensor, np.ndarray, bytearray, *GENERATORS)
# Anything larger may lie in a file, which would be read again for each checkpoint.
_MOST_BYTES_READ = 2**30
_FEW_BYTES = 2**16
# mypy does not take a class for hashable.
by_type: Any = functools.cache


def hashed(data: str | bytes) -> str:
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def of_buffer(value: Any) -> str:
    """For one of `BUFFERS`. Of an array of objects it takes only the shape."""
    if isinstance(value, torch.Tensor):
        return f"{[*value.shape]} {value.requires_grad} {_of_tensor(value)}"
    if isinstance(value, GENERATORS):
        state = generator_state(value)
        if isinstance(state, dict):
            state = [np.asarray(part).tolist() for part in state["state"].values()]
        return hashed(state.numpy().tobytes() if torch.is_tensor(state) else repr(state))
    array = np.asarray(value)
    if array.dtype.hasobject:
        return str(array.shape)
    is_shared_file = isinstance(value, np.memmap) and value.mode != "c"
    if array.nbytes > _FEW_BYTES and not array.flags.writeable:  # no loop changes it
        return f"{array.shape} {hashed(array.flat[:: array.size // 64 | 1].tobytes())}"
    if is_shared_file and array.nbytes > _MOST_BYTES_READ:
        value.flush()  # so that the next write to any page sets the file's time
        return f"{array.shape} {os.stat(value.filename).st_mtime_ns}"  # noqa: PTH116
    checksum, flags = 0, ("external_loop", "buffered", "zerosize_ok")
    for piece in np.nditer(array, flags, buffersize=_FEW_BYTES):  # type: ignore[arg-type]
        checksum = zlib.crc32(np.ascontiguousarray(piece).view(np.uint8).data, checksum)
    return f"{array.shape} {checksum}"


def _of_tensor(tensor: torch.Tensor) -> str:
    own = local(tensor).detach()
    if not tensors.is_plain(own):  # such as a sparse one
        return str(torch_compat.changes_of(tensor))
    if not own.untyped_storage().nbytes():  # FSDP frees a storage in place
        return ""
    if own.is_cpu and own.nbytes > _MOST_BYTES_READ:
        return f"{_of_tensor(tensors.sample(own).clone())} {torch_compat.changes_of(tensor)}"
    if own.nbytes <= _FEW_BYTES:
        return str(zlib.crc32(tensors.as_bytes(own.cpu()).numpy().data))
    in_memory_order = own.permute(sorted(range(own.ndim), key=own.stride, reverse=True))
    if not in_memory_order.is_contiguous() or own.storage_offset() * own.element_size() % 8:
        return tensors.checksum(torch.view_as_real(own) if own.is_complex() else own)
    # Sums of long integers are many times as fast as those of bytes, or of a few columns.
    content = in_memory_order.reshape(-1).view(torch.uint8)
    rows, rest = content.split([len(content) - len(content) % _FEW_BYTES, len(content) % _FEW_BYTES])
    return f"{tensors.checksum(rows.view(torch.int64).view(-1, 2**10))} {_of_tensor(rest)}"


def of_data(items: list[Any], is_data: Callable[[Any], bool]) -> tuple[str, list[Any]]:
    """One digest of all that the items hold, and the objects among that which are not data.

    A walk would take too long over a data set's examples. The pickler goes through Python's own types by
    itself, and asks only about the others.
    """
    result, others = hashlib.blake2b(digest_size=8), []
    # By id, each one's number. They hold the objects, so that no id is used twice.
    known: dict[int, tuple[int, Any]] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) in known:
            return known[id(value)][0]
        known[id(value)] = len(known), value
        if not is_data(value):
            others.append(value)
            return None
        own = of_buffer(value) if isinstance(value, BUFFERS) else outline(value)
        return type(value), own, contents(value), {} if isinstance(value, BUFFERS) else attributes(value)

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            return NotImplemented if value is tuple else (tuple, (describe(value),))

    pickler = Pickler(SimpleNamespace(write=result.update), protocol=4)
    pickler.fast = True  # else equal strings would differ by whether they are one object
    pickler.dump(items)
    return result.hexdigest(), others


def contents(value: Any) -> tuple[list[Any], list[Any]]:
    """The keys and the items of a container, a table or an array of objects. It goes round any override."""
    if isinstance(value, dict):
        return [*dict.keys(value)], [*dict.values(value)]
    if isinstance(value, CONTAINERS):
        return [], [*base_of(value).__iter__(value)]
    if is_table(type(value)):
        columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
        return [], [one.to_numpy(copy=True) for one in (value.index, *columns)]
    return [], value.ravel().tolist() if isinstance(value, np.ndarray) and value.dtype.hasobject else []


def base_of(container: Any) -> Any:
    return next(base for base in CONTAINERS if isinstance(container, base))


@by_type
def is_table(kind: type) -> bool:
    return hasattr(kind, "iloc") and any(base.__module__.startswith("pandas") for base in kind.__mro__)


def attributes(value: Any) -> dict[str, Any]:
    if is_table(type(value)):
        return {}
    found = {}
    with contextlib.suppress(AttributeError, TypeError):
        found = dict(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return {name: part for name, part in found.items() if not str(name).startswith("__")}


@by_type
def _slots(kind: type) -> dict[str, Any]:
    owners = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (member for base in owners for member in vars(base).items())
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}


def outline(value: Any) -> str:
    """An object's type, and what it tells of a state that it holds outside Python."""
    kind = type(value)
    if isinstance(value, GeneratorType):
        return f"generator {value.gi_running or (value.gi_frame and value.gi_frame.f_lasti)}"
    is_native = not (hasattr(value, "__dict__") or _slots(kind) or is_users_class(kind))
    shown: Callable[[Any], object] = operator.length_hint if isinstance(value, Iterator) else repr
    if kind.__module__ == "itertools" and kind.__name__ == "count":
        shown = repr
    package = kind.__module__.partition(".")[0]
    is_small = (package == "torch" or package in sys.stdlib_module_names) and not callable(value)
    text = str(shown(value)) if is_native and is_small and not isinstance(value, CONTAINERS) else ""
    return f"{kind.__name__} {'' if ' at 0x' in text else text}"
