"""How a slot's TorchTrainer sets its workers up: off the GPUs, and on loopback where it can."""

import contextlib
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig

from tune.executors.ray.compat import choosing_store_address
from tune.trial.distributed import open_store

# A store's server ends with its last reference.
_stores: list[object] = []


@dataclass
class SlotConfig(TorchConfig):
    """Ray's own would open a CUDA context in each worker, as its loop begins and as it ends."""

    # For a Ray that no other machine can join. torch's store would listen on every interface.
    on_loopback: bool = False

    @property
    def backend_cls(self) -> type:
        return _Backend

    @property
    def train_func_context(self) -> type:
        return contextlib.nullcontext


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: SlotConfig) -> None:
        with choosing_store_address(_open_first) if backend_config.on_loopback else contextlib.nullcontext():
            super().on_start(worker_group, backend_config)

    def on_shutdown(self, worker_group: Any, backend_config: SlotConfig) -> None:
        """The workers' processes end, and their group with them."""


def _open_first() -> tuple[str, int]:
    """Runs in rank 0. `init_process_group` then shares this store's server, and starts none of its own."""
    address = ray.util.get_node_ip_address()
    _stores.append(store := open_store(address))
    return address, store.port
