"""Chooses the device for a run outside Ray. It opens no CUDA context."""

import contextlib
import subprocess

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
    return torch.device("cuda", _freest(gpus)) if device.index is None else device


def _freest(gpus: int) -> int:
    """Asks the driver, since `torch.cuda.mem_get_info` leaves a context on each GPU. Else it is the first."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    if gpus > 1:
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
            lines = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.splitlines()
            free = {name: int(megabytes) for name, megabytes in (line.split(",") for line in lines)}
            names = [f"GPU-{torch.cuda.get_device_properties(gpu).uuid}" for gpu in range(gpus)]
            return max(range(gpus), key=lambda gpu: free.get(names[gpu], 0))
    return 0
