"""Models that FSDP2 has sharded over a trial's workers, and the kinds of sharding that are refused.

Nothing here imports torch's distributed packages unless the user's code has, since that takes a second.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tune.compat.torch import composed_modules

# By class, or by the package that defines one. Their state dicts hold only the calling rank's part.
_DEEPSPEED = ("DeepSpeedEngine", "DeepSpeedEngineWrapper", "DeepSpeedOptimizerWrapper", "ZeROOptimizer")
_REFUSED = {
    "FullyShardedDataParallel": "FSDP1",
    "ZeroRedundancyOptimizer": "ZeRO",
    **dict.fromkeys(_DEEPSPEED, "DeepSpeed"),
    **dict.fromkeys(("OSS", "ShardedDataParallel"), "FairScale"),
}


@dataclass(eq=False)
class Shards:
    """This rank's part of a sharded tensor: some boxes, each with its offsets in the whole."""

    shape: torch.Size
    dtype: torch.dtype
    boxes: list[tuple[tuple[int, ...], torch.Tensor]]

    @classmethod
    def of(cls, tensor: Any) -> "Shards":
        """The boxes are views. `torch.distributed.checkpoint` knows where each kind of placement has them."""
        from torch.distributed.checkpoint import DefaultSavePlanner

        planner: Any = DefaultSavePlanner()
        planner.set_up_planner({"tensor": tensor.detach()})
        items = planner.create_local_plan().items
        boxes = [(tuple(item.tensor_data.chunk.offsets), planner.resolve_data(item)) for item in items]
        return cls(tensor.shape, tensor.dtype, [(offsets, box) for offsets, box in boxes if box.numel()])


def box_in(whole: torch.Tensor, offsets: Iterable[int], shape: Iterable[int]) -> torch.Tensor:
    return whole[tuple(slice(start, start + size) for start, size in zip(offsets, shape, strict=True))]


def is_dtensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Any) -> torch.Tensor:
    """This rank's part. An ordinary tensor is returned as it is."""
    return tensor.detach().to_local() if is_dtensor(tensor) else tensor


def _units(model: nn.Module) -> list[Any]:
    return [*filter(_is_unit, model.modules())]


def _is_unit(module: nn.Module) -> bool:
    return isinstance(module, getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ()))


def is_in_use() -> bool:
    """Whether any model in this process is sharded."""
    return any(map(_is_unit, composed_modules()))


def is_sharded(model: nn.Module) -> bool:
    return bool(_units(model)) or any(map(is_dtensor, model.parameters()))


def reshard(model: nn.Module) -> None:
    """Frees the whole weights that a pass with no backward has left. It does not wait for other ranks."""
    for unit in _units(model):
        unit.reshard()


def layout_of(tensor: Any, where: str) -> dict[str, Any]:
    """How a DTensor is sharded, as plain data."""
    if any(placement.is_partial() for placement in tensor.placements):
        raise TypeError(f"{where} is a sum that is still spread over the workers. Store its full_tensor()")
    return {"mesh": _name_of(tensor.device_mesh), "placements": [*map(repr, tensor.placements)]}


def empty_with_layout(whole: torch.Tensor, layout: dict[str, Any], examples: Iterable[Any]) -> Any:
    """A DTensor of this shape on the mesh of one of the examples. None if they have no such mesh."""
    for example in examples:
        if _name_of(example.device_mesh) == layout["mesh"]:
            from torch.distributed.tensor import Replicate, Shard, empty

            known = {repr(one): one for one in [Replicate(), *map(Shard, range(whole.ndim))]}
            known |= {repr(one): one for one in example.placements}
            if known.keys() >= set(layout["placements"]):
                placements = [known[name] for name in layout["placements"]]
                mesh = example.device_mesh
                made = empty(whole.shape, dtype=whole.dtype, device_mesh=mesh, placements=placements)
                return made.to(example.device)  # which is the CPU under offloading
    return None


def _name_of(mesh: Any) -> str:
    """Without its size, so that a checkpoint opens on any number of workers."""
    return str(mesh.mesh_dim_names or mesh.ndim)


def refuse_unsupported(thing: Any, where: str) -> None:
    """Raises TypeError for a model or an optimizer whose sharded state a checkpoint would get wrong."""
    parts = [*thing.modules()] if isinstance(thing, nn.Module) else [thing, getattr(thing, "optimizer", None)]
    classes = {cls.__name__ for kind in {*map(type, parts)} for cls in kind.__mro__}
    kind = next((kind for name, kind in _REFUSED.items() if name in classes), None)
    if isinstance(thing, nn.Module) and any(hasattr(weight, "ds_id") for weight in thing.parameters()):
        kind = "DeepSpeed"
    if kind:
        raise refusal(where, kind, "Use FSDP2, which is torch.distributed.fsdp.fully_shard")


def refusal(where: str, kind: str, advice: str) -> TypeError:
    return TypeError(f"{where} is sharded by {kind}, and a checkpoint would hold only a part of it. {advice}")
