"""A worker's GPUs: which they are, and their memory between one trial and the next."""

import gc
import logging

import ray
import ray.train.torch
import torch

from tune.protocol import Channel, StepsLogged

PEAK = "gpu/peak_memory_mb"

log = logging.getLogger("tune.trial")


def backend_for(workers: int, gpus: float) -> str:
    """The torch.distributed backend. This runs on the driver, which can check only its own node for CUDA."""
    if workers == 1 or not gpus:
        return "gloo"
    own = ray.get_runtime_context().get_node_id()
    counted = any(node["NodeID"] == own and node["Resources"].get("GPU") for node in ray.nodes())
    return "gloo" if counted and not torch.cuda.is_available() else "nccl"


class Devices:
    """The devices that Ray assigned to this worker."""

    def __init__(self) -> None:
        assigned = ray.train.torch.get_devices()
        # Ray counts a machine's GPUs also where torch cannot use them.
        self.unusable = assigned[0].type == "cuda" and not torch.cuda.is_available()
        self._all = [torch.device("cpu")] if self.unusable else assigned
        self.first: torch.device = self._all[0]

    def report_peak(self, rank: int, channel: Channel) -> None:
        """Log each GPU's peak memory, and send the highest of rank 0 to MLflow."""
        peaks = {gpu: torch.cuda.max_memory_allocated(gpu) / 2**20 for gpu in self._in_use()}
        for gpu, peak in peaks.items():
            log.info("peak GPU memory on %s: %.0f MB", gpu, peak)
        if peaks and rank == 0:
            channel.send(StepsLogged([(PEAK, 0, max(peaks.values()))]))

    def clean_up(self) -> bool:
        """Frees the trial's memory and loader processes. False if a device was left broken."""
        gc.collect()
        try:
            for gpu in self._in_use():
                torch.cuda.synchronize(gpu)
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(gpu)
        except RuntimeError:
            return False
        return True

    def _in_use(self) -> list[torch.device]:
        return self._all if self.first.type == "cuda" and torch.cuda.is_initialized() else []
