"""Keeps a TorchTrainer's listeners on loopback, for a Ray that no other machine can join."""

from typing import Any

import ray
from ray.train.torch import TorchConfig

from tune.executors.ray.compat import choosing_store_address
from tune.trial.distributed import open_store

# A store's server ends with its last reference.
_stores: list[object] = []


class LoopbackConfig(TorchConfig):
    """torch's store would listen on every interface, whatever address it is given."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, *args: Any, **kwargs: Any) -> None:
        with choosing_store_address(_open_first):
            super().on_start(*args, **kwargs)


def _open_first() -> tuple[str, int]:
    """Runs in rank 0. `init_process_group` then shares this store's server, and starts none of its own."""
    address = ray.util.get_node_ip_address()
    _stores.append(store := open_store(address))
    return address, store.port
