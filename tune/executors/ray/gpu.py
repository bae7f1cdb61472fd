"""A worker's GPUs: which they are, and how much of them a trial used."""

import logging
import os
from functools import cached_property

import ray
import ray.train.torch
import torch

from tune.executors.ray.capacity import own_node, unusable_gpus
from tune.protocol import Channel, GpuUse, StepsLogged
from tune.trial.devices import GpuMemory, size_of

PEAK = "gpu/peak_memory_mb"

log = logging.getLogger("tune.trial")


def backend_for(workers: int, gpus: float) -> str:
    """The torch.distributed backend to start with. A lone GPU worker adds NCCL in `DistContext.join`."""
    return "nccl" if workers > 1 and gpus and not unusable_gpus() else "gloo"


class Devices:
    """The devices that Ray assigned to this worker, which asked for `gpus`."""

    def __init__(self, gpus: float) -> None:
        assigned = ray.train.torch.get_devices()
        # Ray counts a machine's GPUs also where torch cannot use them.
        self.unusable = assigned[0].type == "cuda" and not torch.cuda.is_available()
        usable = [torch.device("cpu")] if self.unusable else assigned
        self.first: torch.device = usable[0]
        self.memory = GpuMemory(usable, fraction=min(gpus, 1))

    def tell_accelerate(self, workers: int) -> None:
        """Makes Accelerate and the Hugging Face Trainer use this worker's device."""
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(self.first)
        # Otherwise a Trainer would not join the other ranks, or would put its batches on a Mac's GPU.
        if self.first.type == "cpu" and (workers > 1 or torch.backends.mps.is_available()):
            os.environ["ACCELERATE_USE_CPU"] = "true"

    def report_peak(self, rank: int, channel: Channel) -> None:
        """Log each GPU's peak memory, and send the highest of rank 0 to MLflow."""
        peaks = {gpu: torch.cuda.max_memory_allocated(gpu) / 2**20 for gpu in self.memory.in_use}
        for gpu, peak in peaks.items():
            log.info("peak GPU memory on %s: %.0f MB", gpu, peak)
        if peaks and rank == 0:
            channel.send(StepsLogged([(PEAK, 0, max(peaks.values()))]))

    def use(self) -> GpuUse | None:
        """What the last trial took of the worker's GPU, if it has exactly one."""
        if len(self.memory.in_use) != 1:
            return None
        peak = torch.cuda.max_memory_reserved(self.first)
        return GpuUse(peak, size_of(self.first), self._cpus_per_gpu, ray.cluster_resources().get("GPU", 1))

    @cached_property
    def _cpus_per_gpu(self) -> float:
        node = own_node()
        return node.get("CPU", 0) / node.get("GPU", 1)
