"""The workers that train one trial together."""

import io
import socket
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.serialization import default_restore_location

from tune.compat import torch as torch_compat

_BOTH_BACKENDS = "cpu:gloo,cuda:nccl"
# Else gloo and NCCL listen at the address that the host's name leads to, or on the first network.
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
TORCHRUN_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT"),
)


def open_store(address: str) -> dist.TCPStore:
    """Starts torch's store on a free port of this address alone. It lasts as long as the object does."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, 0), family=family)
    port = listener.getsockname()[1]
    return dist.TCPStore(
        address,
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )


def start_group(
    cuda: bool, rank: int = 0, size: int = 1, store: tuple[str, int] | None = None, name: str = ""
) -> None:
    """Starts the default process group. Several ranks meet under a name at a store that is running."""
    has_nccl = cuda and dist.is_nccl_available()
    if size == 1 or store is None:
        # gloo alone would copy each CUDA tensor through the host.
        backend = _BOTH_BACKENDS if has_nccl else "gloo"
        torch_compat.start_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    else:
        shared = dist.PrefixStore(name, dist.TCPStore(*store, is_master=False))
        torch_compat.start_group("nccl" if has_nccl else "gloo", store=shared, rank=rank, world_size=size)


def start_lone_group() -> None:
    """For a script that starts a group outside a sweep, where there is one worker."""
    start_group(torch.cuda.is_available())


@dataclass(frozen=True)
class DistContext:
    """This worker's device and rank among the workers of a trial."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None

    @classmethod
    def join(cls, device: torch.device) -> "DistContext":
        """The ranks of the default process group. Every one of them must call this."""
        if dist.get_world_size() == 1:
            return cls(device)
        # A group of our own, on the CPU, can never be paired with one of the user's collectives.
        return cls(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        values = [None] * self.size
        dist.all_gather_object(values, value, group=self.group)
        return values

    def gather(self, value: Any) -> Any:
        """`Trial.gather`. Tensors from other ranks' GPUs arrive on this rank's, however they are nested."""
        if isinstance(value, torch.Tensor):
            own = torch.atleast_1d(value.detach())
            if self.size == 1:
                return own
            # A rank with no rows may not know their shape or type. The copy drops a view's larger storage.
            parts = [part for part in self.exchange(own.to("cpu", copy=True)) if len(part)]
            return torch.cat(parts).to(value.device) if parts else own
        parts = [value] if self.size == 1 else [*map(self._unpack, self.exchange(_pack(value)))]
        return [item for part in parts for item in part] if isinstance(value, list) else parts

    def _unpack(self, packed: bytes) -> Any:
        def place(storage: Any, origin: str) -> Any:
            return storage if origin == "cpu" else default_restore_location(storage, str(self.device))

        return torch.load(io.BytesIO(packed), map_location=place, weights_only=False, mmap=False)


def _pack(value: Any) -> bytes:
    """Unlike a plain pickle, torch's format lets the receiver choose each tensor's device."""
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_protocol=5)
    return buffer.getvalue()
