"""Chooses the device for a run outside Ray."""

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
