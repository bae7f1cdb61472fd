"""A worker's GPU between one trial and the next."""

import gc
import logging

import torch

from tune.messages import Link, StepsLogged
from tune.trial import Team

PEAK = "gpu/peak_memory_mb"

log = logging.getLogger("tune.trial")


def report_peak(team: Team, link: Link) -> None:
    """Each rank's goes to the log, and that of rank 0 to MLflow. The count then starts again."""
    if not _in_use(team.device):
        return
    peak = torch.cuda.max_memory_allocated(team.device) / 2**20
    log.info("peak GPU memory on %s: %.0f MB", team.device, peak)
    if team.rank == 0:
        link.send(StepsLogged([(PEAK, 0, peak)]))


def clean_up(device: torch.device) -> bool:
    """Frees the trial's memory and loader processes. False if the device was left broken."""
    gc.collect()
    try:
        if _in_use(device):
            torch.cuda.synchronize(device)
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
    except RuntimeError:
        return False
    return True


def _in_use(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_initialized()
