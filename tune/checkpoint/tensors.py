"""Reads, copies and compares large tensors a piece at a time, so that none is in memory twice.

A large file is mapped. Its pages count as the process's memory once they are read, so they are given back
after each piece.
"""

import contextlib
import copy
import ctypes
import hashlib
import mmap
import re
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tune.distributed.fsdp import Shards, box_in, is_dtensor, local
from tune.storage.integrity import DamagedFile, has_right_checksums
from tune.system.files import PARTIAL_SUFFIX

# Below this many bytes, a second copy in memory is faster and does no harm.
LARGE = 2**24
_PIECE = 2**22
_SMALL = 2**12
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_C, _MADV_POPULATE_WRITE = ctypes.CDLL(None), 23
_MAY_WRITE = re.compile(r"[a-z]\w*_|__setitem__|numpy")
_OBSERVED_ELEMENTS = 16384


class Region:
    """The part of a mapped file that holds some tensors. Its pages can be freed until one is written."""

    def __init__(self, storages: Sequence[Any]) -> None:
        # Inwards, since a page at its edge may hold another region's tensor too.
        self._start = -(-min(storage.data_ptr() for storage in storages) // mmap.PAGESIZE) * mmap.PAGESIZE
        end = max(storage.data_ptr() + storage.nbytes() for storage in storages)
        self._length = (end - self._start) // mmap.PAGESIZE * mmap.PAGESIZE
        self._storages = [weakref.ref(storage) for storage in storages]
        self.unchanged = True
        for storage in storages:
            storage.region = self

    def give_back(self) -> None:
        """Frees the pages that have been read. They are read again when they are needed."""
        # With no storage left, the addresses may belong to something else by now.
        if self.unchanged and self._length > 0 and any(storage() is not None for storage in self._storages):
            _advise(self._start, self._length, mmap.MADV_DONTNEED)

    def hand_over(self) -> None:
        """From now on, the user's code may write to whatever it has kept of these tensors."""
        self.give_back()
        self.unchanged = False

    def leave_file(self) -> None:
        """Reads the tensors that are still in use into memory, since their file will be deleted."""
        self.hand_over()
        for reference in self._storages:
            if (storage := reference()) is not None:
                del storage.region
                start = storage.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
                if sys.platform == "linux":
                    _advise(start, storage.data_ptr() + storage.nbytes() - start, _MADV_POPULATE_WRITE)
        self._storages = []


def _advise(start: int, length: int, advice: int) -> None:
    _C.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), advice)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements simply lie in its storage, as they also do for a subclass of `Parameter`."""
    is_parameter = issubclass(type(tensor), nn.Parameter) and not nn.parameter.is_lazy(tensor)
    if not (type(tensor) is torch.Tensor or is_parameter) or tensor.layout is not torch.strided:
        return False
    odd = tensor.is_meta or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return not odd


def identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The same for tied weights, which are several tensors over one memory."""
    own = local(tensor)
    if not is_plain(own):
        return (id(tensor),)
    return own.untyped_storage(), own.storage_offset(), tensor.shape, own.stride(), own.dtype


def tensors_in(value: Any) -> Iterator[Any]:
    """The tensors and `Shards` in plain data, in the order in which it is pickled."""
    if isinstance(value, torch.Tensor | Shards):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of plain data, with each of its tensors and `Shards` passed through `replace`."""
    return copy.deepcopy(value, {id(tensor): replace(tensor) for tensor in tensors_in(value)})


def read(path: Path) -> Any:
    """`torch.load` on the CPU, once the checksums are right. A large file's tensors stay in it until used."""
    with path.open("rb") as file:
        is_zip = b"PK" in file.read(2) or zipfile.is_zipfile(file)  # torch's first format is none
    if is_zip and not has_right_checksums(path):
        raise DamagedFile(path)
    with naming(path):
        if path.stat().st_size < LARGE or not is_zip:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=False)
        stored = mapped(path)
    # A small tensor, such as an optimizer's step, tends to be adopted, and would hold on to the file.
    return replaced(stored, lambda t: t.clone() if not is_plain(t) else moved(t) if t.nbytes < _SMALL else t)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """torch checks parts of a zip file that no checksum covers, and its errors do not say which file."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not re.search("PytorchStreamReader|inline_container|miniz|magic number|utf-8", str(error)):
            raise
        raise DamagedFile(path) from error


def mapped(path: Path) -> Any:
    """Each entry of a dict gets a region of its own. They lie one after the other in the file."""
    with torch.serialization.set_default_mmap_options(mmap.MAP_PRIVATE):
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    for entry in stored.values() if isinstance(stored, dict) else [stored]:
        new = (one for one in tensors_in(entry) if is_plain(one) and one.numel() and not is_mapped(one))
        if storages := [*{one.untyped_storage(): None for one in new}]:
            Region(storages)
    return stored


def _region_of(tensor: Any) -> Region | None:
    plain = isinstance(tensor, torch.Tensor) and is_plain(tensor)
    return getattr(tensor.untyped_storage(), "region", None) if plain else None


def regions_in(value: Any) -> set[Region]:
    return {region for tensor in tensors_in(value) if (region := _region_of(tensor))}


def is_mapped(tensor: Any) -> bool:
    return _region_of(tensor) is not None


def give_back(tensor: Any) -> None:
    if region := _region_of(tensor):
        region.give_back()


def copy_array(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for a source that may be a view of a mapped tensor."""
    owner: Any = source
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not is_mapped(owner) or not source.ndim:
        target[...] = source
        return
    rows = max(1, _PIECE * len(source) // source.nbytes)
    for start in range(0, len(source), rows):
        target[start : start + rows] = source[start : start + rows]
        give_back(owner)


def pieces(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Matching views of tensors of one shape, each of a few megabytes at most."""
    first = tensors[0]
    if first.nbytes <= _PIECE:
        yield tensors
        for tensor in tensors:
            give_back(tensor)
    elif len(first) == 1:
        yield from pieces(*(tensor[0] for tensor in tensors))
    else:
        rows = max(1, _PIECE * len(first) // first.nbytes)
        for parts in zip(*(tensor.split(rows) for tensor in tensors), strict=True):
            yield from pieces(*parts)


def as_bytes(piece: torch.Tensor) -> torch.Tensor:
    return piece.detach().cpu().contiguous().flatten().as_strided([piece.numel()], [1]).view(torch.uint8)


def copy_into(target: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    """A DTensor takes this rank's part, and reads no more than that."""
    boxes = Shards.of(target).boxes if is_dtensor(target) else [((0,) * whole.ndim, target.detach())]
    for offsets, box in boxes:
        for part, source in pieces(box, box_in(whole.detach(), offsets, box.shape)):
            part.copy_(source)
    return target


def moved(tensor: torch.Tensor, device: torch.device | str = "cpu") -> torch.Tensor:
    """The tensor on the device, and in no file."""
    if not is_mapped(tensor):
        return tensor.to(device)
    return copy_into(torch.empty_like(tensor, device=device), tensor)


def set_aside(tensors: Sequence[torch.Tensor], folder: Path) -> list[torch.Tensor]:
    """Copies on the CPU that later training cannot change. Large ones are in a file that has no name."""
    distinct = {identity(tensor): tensor.detach() for tensor in tensors}
    plain = {key: tensor for key, tensor in distinct.items() if is_plain(tensor) and not is_mapped(tensor)}
    regions = {key: _region_of(tensor) for key, tensor in distinct.items()}
    copies = {key: distinct[key] for key, region in regions.items() if region and region.unchanged}
    if sum(tensor.nbytes for tensor in plain.values()) >= LARGE:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=PARTIAL_SUFFIX) as scratch:
            torch.serialization.save([*plain.values()], scratch.file)
            scratch.flush()
            copies |= zip(plain, mapped(Path(scratch.name)), strict=True)
    copies |= {key: tensor.to("cpu", copy=True) for key, tensor in distinct.items() if key not in copies}
    return [copies[identity(tensor)] for tensor in tensors]


def equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """For plain tensors."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    is_shared = identity(one) == identity(other)
    return is_shared or all(torch.equal(a, b.to(a.device)) for a, b in pieces(one, other))


def has_checksum(tensor: Any) -> bool:
    return torch.is_tensor(tensor) and is_plain(local(tensor)) and tensor.element_size() in _INTEGERS


def checksum(tensor: torch.Tensor) -> str:
    """Changes with any element of this rank's part. It is made on the device, at the speed of its memory."""
    own = local(tensor).detach()
    bits = own.view(_INTEGERS[own.element_size()]).squeeze()
    if bits.ndim < 2 or not bits.numel():
        return _hashed(own, [bits])
    bits = bits.flatten(1)
    # The sums miss a change of sign in every element, which the first row shows.
    return _hashed(own, [bits.sum(0, dtype=bits.dtype), bits.sum(1, dtype=bits.dtype), bits[0]])


def digest(tensor: torch.Tensor) -> str:
    """A hash of this rank's part, strong enough to name it by. It is slow, so the tensor remembers it."""
    own = local(tensor).detach()
    known, key = vars(own.untyped_storage()).setdefault("digests", {}), (identity(own)[1:], checksum(own))
    if key not in known:
        known[key] = _hashed(own, [own])
    return str(known[key])


def _hashed(tensor: torch.Tensor, parts: Iterable[torch.Tensor]) -> str:
    result = hashlib.sha256(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    for part in parts:
        for (piece,) in pieces(part):
            result.update(as_bytes(piece).numpy().data)
    return result.hexdigest()[:32]


class _Loading(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, region = kwargs or {}, _region_of(args[0]) if args else None
        if region and _MAY_WRITE.fullmatch(getattr(function, "__name__", "")):
            region.unchanged = False
        elif region and function is torch.Tensor.to:
            example = function(args[0].new_empty(0), *args[1:], **kwargs)
            return copy_into(torch.empty_like(args[0], dtype=example.dtype, device=example.device), args[0])
        elif function is torch.Tensor.copy_ and torch.is_tensor(args[1]) and args[0].shape == args[1].shape:
            target, source = args[:2]
            if identity(target) == identity(source):
                return target
            if is_plain(source) and (is_dtensor(target) or (is_mapped(source) and is_plain(target))):
                return copy_into(target, source)
        return function(*args, **kwargs)


def loading() -> contextlib.AbstractContextManager[Any]:
    """Meanwhile `load_state_dict` reads mapped tensors in pieces, and takes whole ones for sharded ones."""
    return _Loading()


def sample(tensor: torch.Tensor, count: int = 4096) -> torch.Tensor:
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


def sample_of(value: Any) -> list[float]:
    """Some thousands of the elements in plain data, from which the distance between two runs is estimated."""
    found = []
    for leaf in tensors_in(value):
        found += [box for _, box in leaf.boxes] if isinstance(leaf, Shards) else [leaf]
    each, elements = max(8, _OBSERVED_ELEMENTS // max(1, len(found))), []
    for tensor in found:
        if tensor.is_floating_point():
            elements += sample(tensor, each).tolist()
            give_back(tensor)
    return elements
