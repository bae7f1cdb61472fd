"""One slot: a TorchTrainer whose `fit()` runs on a thread of the driver for as long as the slot lives."""

import contextlib
import shlex
import sys
import threading
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import GetTimeoutError, RayActorError, RayError
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from tune.backends.ray.capacity import SlotPlan, unusable_gpus
from tune.backends.ray.compat import choosing_store_address, ping
from tune.backends.ray.connection import Cluster
from tune.backends.ray.interruptible import ask
from tune.backends.ray.mailbox import DRIVER, Mailbox
from tune.backends.ray.messages import FromSlot, Quit, ToWorker, WorkerLost
from tune.backends.ray.worker import WorkerConfig, serve
from tune.distributed.context import ON_LOOPBACK, open_store
from tune.protocol.job import threads_for

# A store's server ends with its last reference.
_stores: list[object] = []


class Slot:
    """The driver's handle on one TorchTrainer and its workers."""

    def __init__(self, config: WorkerConfig, plan: SlotPlan, cluster: Cluster, mailbox: Mailbox) -> None:
        self.number, self.size = config.slot, plan.workers
        self.workers: dict[int, ActorHandle] = {}
        self.nodes: set[str] = set()
        self.busy = False
        # Without this, its workers run one job themselves, and cannot kill it.
        self.warm = config.warm
        self.retired = False
        self.error: Exception | None = None
        self._mailbox = mailbox
        self.thread = threading.Thread(target=self._fit, args=[config, plan, cluster], daemon=True)
        self.thread.start()

    @property
    def ready(self) -> bool:
        return len(self.workers) == self.size

    def send(self, message: ToWorker) -> None:
        for rank in range(self.size):
            self._mailbox.post((self.number, rank), message)

    def retire(self) -> None:
        """The workers return, so the trainer ends in order and frees its resources."""
        self.retired = True
        self.send(Quit())

    def kill(self) -> None:
        """A trainer cannot be cancelled, but it cleans up once its workers, hung or not, are dead."""
        self.retire()
        for worker in self.workers.values():
            ask(ray.kill, worker)

    def death(self) -> WorkerLost | None:
        """Asks the workers themselves, for when one's error may be only the echo of another's death."""
        try:
            ray.get([ping(worker) for worker in self.workers.values()], timeout=5)
        except GetTimeoutError:
            # Ray takes up to a minute to notice a lost node. Until then, its workers are only silent.
            if len(self.nodes) > 1:
                return WorkerLost("a worker on another node stopped answering", retry=True)
        except RayError as error:
            return _lost(error)
        return None

    def _fit(self, config: WorkerConfig, plan: SlotPlan, cluster: Cluster) -> None:
        try:
            _trainer(config, plan, cluster).fit()
        except Exception as error:
            self.error = error
            self._mailbox.post(DRIVER, FromSlot(self.number, None, _lost(error)))


def _trainer(config: WorkerConfig, plan: SlotPlan, cluster: Cluster) -> TorchTrainer:
    threads = str(threads_for(plan.cpus))
    variables = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    runtime: dict[str, Any] = {"env_vars": variables | {"PYTHONHASHSEED": str(config.program.hash_seed)}}
    if not cluster.spread:
        runtime["env_vars"] |= ON_LOOPBACK
    if config.runtime_spec.runtime:
        runtime["env_vars"] |= config.runtime_spec.runtime.env  # some are read on import
    if cluster.python:
        runtime["py_executable"] = cluster.python
    elif plan.gpus and not config.warm and cluster.address is None:
        runtime["py_executable"] = shlex.quote(sys.executable)  # CUDA is safest in a process that is no fork
    # A warm slot's attempts start groups of their own.
    has_nccl = not config.warm and plan.workers > 1 and plan.gpus and not unusable_gpus()
    return TorchTrainer(
        serve,
        train_loop_config={"config": config},
        torch_config=SlotConfig(backend="nccl" if has_nccl else "gloo", on_loopback=not cluster.spread),
        scaling_config=ScalingConfig(
            num_workers=plan.workers,
            use_gpu=plan.gpus > 0,
            resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
        ),
        run_config=RunConfig(
            name=f"slot-{config.slot}-{uuid.uuid4().hex[:8]}",
            storage_path=str(cluster.scratch),
            # The pool replaces a slot. Ray Train's own retries would start a worker that nobody expects.
            failure_config=FailureConfig(
                max_failures=0, controller_failure_limit=0, max_preemption_failures=0
            ),
            worker_runtime_env=runtime,
        ),
    )


def _lost(error: Exception) -> WorkerLost:
    text = str(error)
    if "OutOfMemoryError" in type(error).__name__ or "running low on memory" in text:
        return WorkerLost("out of memory: Ray ended the worker to save its node", retry=False)
    if isinstance(error, RayActorError) or "died" in text or "health check failed" in text.lower():
        return WorkerLost("a worker died (it was killed or crashed, or its node was lost)", retry=True)
    return WorkerLost(f"its slot broke: {text.strip().splitlines()[-1][:300]}", retry=True)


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
