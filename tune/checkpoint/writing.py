"""Writes plain data as one `torch.save` file of whole CPU tensors, with no copy of it in memory.

Tensors on a GPU or on other ranks cannot be handed to `torch.save` as they are. For those, torch writes
the file with gaps in place of the data, and the gaps are filled a piece at a time.

No library does this. `torch.save` needs the whole model on rank 0's CPU, which FSDP is there to avoid.
`torch.distributed.checkpoint` writes a folder of shards, which needs a shared disk, and a merge before use.
safetensors holds only flat dicts, and `torch.load` does not open it.
"""

import contextlib
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch
import torch.distributed as dist

from tune.checkpoint import tensors
from tune.distributed.context import DistContext
from tune.distributed.fsdp import Shards, box_in
from tune.system.files import replacing

# For each sharded tensor: the rank that sends each box, by the box's offsets and shape.
_Senders = list[dict[tuple[tuple[int, ...], tuple[int, ...]], int]]
_READ_BYTES = 2**20


def write(value: Any, path: Path, dist_context: DistContext) -> None:
    """Every rank must call it. Rank 0 writes its own `value`, with the other ranks' parts of `Shards`."""
    leaves = [*tensors.tensors_in(value)]
    sharded = [leaf for leaf in leaves if isinstance(leaf, Shards)]
    senders, kept = _plan(sharded, dist_context)
    if dist_context.rank != 0:
        for index in sorted(set(kept)):
            for offsets, box in sharded[index].boxes:
                if senders[index][offsets, tuple(box.shape)] == dist_context.rank:
                    for (piece,) in tensors.pieces(box):
                        dist.send(tensors.as_bytes(piece), 0, dist_context.group)
        return

    # Tied weights share one place in the file.
    first: dict[Any, Any] = {}
    same = {id(leaf): sharded[index] for leaf, index in zip(sharded, kept, strict=True)}
    for leaf in leaves:
        if not isinstance(leaf, Shards):
            same[id(leaf)] = first.setdefault(tensors.identity(leaf), leaf)
    sources = [*{id(leaf): leaf for leaf in same.values()}.values()]
    senders_of = {id(leaf): found for leaf, found in zip(sharded, senders, strict=True)}
    foreign = [leaf for leaf in sources if not _is_ready(leaf)]
    with_gaps = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in foreign) >= tensors.LARGE and all(
        isinstance(leaf, Shards) or tensors.is_plain(leaf) for leaf in sources
    )
    places = {id(leaf): _place_for(leaf) for leaf in (sources if with_gaps else foreign)}
    if places:
        value = tensors.replaced(value, lambda leaf: places.get(id(same[id(leaf)]), leaf))
    parts = (
        (places[id(leaf)], place, data)
        for leaf in sources
        if id(leaf) in places
        for place, data in _parts(leaf, places[id(leaf)], senders_of.get(id(leaf), {}), dist_context)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, _with_checksums():
        if with_gaps:
            _write_with_gaps(value, parts, file)
        else:
            for _, place, data in parts:
                place.copy_(data)
            torch.serialization.save(value, file)


@contextlib.contextmanager
def _with_checksums() -> Iterator[None]:
    """A script may have turned them off, for its own files."""
    before = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        yield
    finally:
        torch.serialization.set_crc32_options(before)


def _plan(sharded: list[Shards], dist_context: DistContext) -> tuple[_Senders, list[int]]:
    """Who sends what, and for each tensor the index of the first one that is tied to it."""
    first: dict[Any, int] = {}
    own = [
        (
            tuple(leaf.shape),
            [(offsets, tuple(box.shape)) for offsets, box in leaf.boxes],
            first.setdefault(tuple(tensors.identity(box) for _, box in leaf.boxes) or index, index),
        )
        for index, leaf in enumerate(sharded)
    ]
    ranks = dist_context.exchange(own)
    if any([shape for shape, *_ in other] != [shape for shape, *_ in own] for other in ranks):
        raise TypeError("the workers keep different sharded tensors. Every rank must keep the same things")
    senders: _Senders = [{} for _ in own]
    for rank, described in enumerate(ranks):
        for found, (_, boxes, _) in zip(senders, described, strict=True):
            for box in boxes:
                found.setdefault(box, rank)
    for leaf, found in zip(sharded, senders, strict=True):
        if sum(math.prod(shape) for _, shape in found) != math.prod(leaf.shape):
            raise TypeError(
                f"the workers' parts of a tensor of shape {tuple(leaf.shape)} do not add up to it"
            )
    return senders, [index for *_, index in ranks[0]]


def _is_ready(leaf: Any) -> bool:
    """Whether `torch.save` would write just its elements, straight from memory."""
    if isinstance(leaf, Shards):
        return False
    if not tensors.is_plain(leaf):
        return True
    return leaf.is_cpu and leaf.untyped_storage().nbytes() <= leaf.nbytes and not tensors.is_mapped(leaf)


def _place_for(leaf: Any) -> torch.Tensor:
    """A tensor that takes no memory until it is written to. `torch.empty` fills it in deterministic mode."""
    like = torch.empty(leaf.shape, device="meta") if isinstance(leaf, Shards) else leaf
    strides = torch.empty_like(like, device="meta").stride()
    storage = torch.UntypedStorage(like.numel() * leaf.dtype.itemsize, device="cpu")
    return torch.empty(0, dtype=leaf.dtype, device="cpu").set_(storage, 0, leaf.shape, strides)


def _parts(
    leaf: Any, place: torch.Tensor, senders: dict[Any, int], dist_context: DistContext
) -> Iterator[tuple[torch.Tensor, ...]]:
    """Views of `place`, each with its data."""
    if not isinstance(leaf, Shards):
        as_stored = sorted(range(place.ndim), key=place.stride().__getitem__, reverse=True)
        yield from tensors.pieces(place.permute(as_stored), leaf.permute(as_stored))
        return
    for offsets, box in leaf.boxes:
        yield from tensors.pieces(box_in(place, offsets, box.shape), box)
    for (offsets, shape), rank in senders.items():
        for (part,) in tensors.pieces(box_in(place, offsets, shape)) if rank else ():
            data = torch.empty(part.nbytes, dtype=torch.uint8, device="cpu")
            dist.recv(data, rank, dist_context.group)
            yield part, data.view(part.dtype).view(part.shape)


def _write_with_gaps(value: Any, parts: Iterator[tuple[torch.Tensor, ...]], file: BinaryIO) -> None:
    with torch.serialization.skip_data():
        torch.serialization.save(value, file)
    file.flush()
    with Path(file.name).open("rb", buffering=0) as written, zipfile.ZipFile(written) as archive:
        # torch numbers the storages in the order in which it pickles them.
        places = [*{id(place): place for place in tensors.tensors_in(value)}.values()]
        gaps = [entry for entry in archive.infolist() if entry.filename.split("/")[1] == "data"]
        if [gap.file_size for gap in gaps] != [place.nbytes for place in places]:
            raise RuntimeError(f"torch {torch.__version__} lays out its files in a way that is not known")
        starts = {id(place): _start_of(gap, written) for place, gap in zip(places, gaps, strict=True)}
        for whole, place, data in parts:
            _fill(file, starts[id(whole)], place, data.cpu())
        file.flush()
        _write_checksums(archive, gaps, written, file)


def _start_of(entry: zipfile.ZipInfo, file: BinaryIO) -> int:
    file.seek(entry.header_offset + 26)
    return entry.header_offset + 30 + int(sum(struct.unpack("<HH", file.read(4))))


def _fill(file: BinaryIO, start: int, place: torch.Tensor, data: torch.Tensor) -> None:
    if place.is_contiguous():
        file.seek(start + int(place.storage_offset()) * place.element_size())
        file.write(tensors.as_bytes(data).numpy().data)
    else:
        for row, values in zip(place, data, strict=True):
            _fill(file, start, row, values)


def _write_checksums(
    archive: zipfile.ZipFile, gaps: list[zipfile.ZipInfo], written: BinaryIO, file: BinaryIO
) -> None:
    """torch ignores them, but they are what shows damage."""
    in_directory, filled = archive.start_dir, set(gaps)
    for entry in archive.infolist():
        if entry in filled and entry.file_size:
            written.seek(start := _start_of(entry, written))
            crc, end = 0, start + entry.file_size
            for offset in range(start, end, _READ_BYTES):
                crc = zlib.crc32(written.read(min(_READ_BYTES, end - offset)), crc)
            follows_the_data = entry.flag_bits & 8
            for offset in (in_directory + 16, end + 4 if follows_the_data else entry.header_offset + 14):
                file.seek(offset)
                file.write(struct.pack("<I", crc))
        in_directory += 46 + len(entry.filename.encode()) + len(entry.extra) + len(entry.comment)
