"""Chooses the device for a run outside Ray, and follows a worker's GPU memory from trial to trial."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch

from tune.errors import InputError


def choose_device(wanted: str | None = None) -> torch.device:
    """The named device; else, and for plain `cuda`, the GPU with the most free memory; else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    try:
        device = torch.device(("cuda" if gpus else "cpu") if wanted in (None, "auto") else str(wanted))
    except RuntimeError:
        raise InputError(f"device={wanted}: write cpu, cuda, cuda:1 or auto") from None
    if device.type != "cuda":
        return device
    if (device.index or 0) >= gpus:
        raise InputError(f"device={wanted}: torch sees {gpus} GPUs here. Write device=auto")
    if device.index is None:
        device = torch.device("cuda", max(range(gpus), key=lambda gpu: torch.cuda.mem_get_info(gpu)[0]))
    torch.cuda.set_device(device)
    return device


class GpuMemory:
    """The memory of one worker's GPUs. It never starts CUDA itself.

    Args:
        devices: The worker's devices. Any but GPUs are ignored.
        fraction: The part of each GPU that is meant for this worker.
    """

    def __init__(self, devices: Sequence[torch.device], fraction: float = 1.0) -> None:
        self._gpus, self._fraction = [device for device in devices if device.type == "cuda"], fraction
        self._held: dict[torch.device, list[int]] = defaultdict(list)

    @property
    def in_use(self) -> list[torch.device]:
        return self._gpus if torch.cuda.is_initialized() else []

    @property
    def leaks(self) -> bool:
        return any(keeps_growing(held, size_of(gpu) * self._fraction) for gpu, held in self._held.items())

    def clean_up(self) -> bool:
        """Frees the trial's memory and loader processes, and notes what stays. False if CUDA is broken."""
        gc.collect()
        try:
            for gpu in self.in_use:
                torch.cuda.synchronize(gpu)
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(gpu)
                self._held[gpu].append(torch.cuda.memory_allocated(gpu))
        except RuntimeError:
            return False
        return True


def size_of(gpu: torch.device) -> int:
    return torch.cuda.get_device_properties(gpu).total_memory


def keeps_growing(held: Sequence[int], share: float) -> bool:
    """Whether the bytes that a worker `held` after each of its trials are a leak, given its share of a GPU.

    What the first trial leaves is a cache, such as a base model. So is the largest step after that, such as
    a second base model, unless it leaves the trials less than half of the share.
    """
    grown = held[-1] - held[0]
    if held[-1] <= share / 2:
        grown -= max([0, *(after - before for before, after in pairwise(held))])
    return grown > share / 16
