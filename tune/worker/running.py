"""One job in the process that trains it: its log, its time limit, and the GPU memory that it took."""

import contextlib
import faulthandler
import logging
import socket
from collections.abc import Callable
from dataclasses import replace

import torch

from tune.distributed.context import DistContext
from tune.protocol.job import Job
from tune.protocol.messages import Channel, Exited, GpuUse, StepsLogged, Warned
from tune.system.redaction import hide, redact_log
from tune.system.sources import PinnedSources
from tune.trial.clock import dumping_stacks_after
from tune.worker.attempt import attempt
from tune.worker.messages import Placement
from tune.worker.output import hiding_native_output, logging_to, print_to

PEAK = "gpu/peak_memory_mb"

log = logging.getLogger("tune.trial")


def run_job(
    job: Job,
    channel: Channel,
    placement: Placement,
    join: Callable[[], DistContext],
    sources: PinnedSources,
    logs_output: bool = True,
) -> Exited:
    """For a process that will run no other job. `join` connects it with the other ranks."""
    path, rank = job.files.folder.log, placement.rank
    logged = path.stat().st_size if path.exists() else 0
    if logs_output:
        print_to(path)
        faulthandler.enable(2)  # so that the log of a crash shows where
        with logging_to(path, rank):
            log.info("running on %s, %s", socket.gethostname(), placement.devices[0])
    hide(job.program.hidden, job.program.secrets.values())
    with (
        hiding_native_output() if logs_output and not job.program.command else contextlib.nullcontext(),
        dumping_stacks_after(None if job.program.command else job.epochs.seconds_left, path, rank),
    ):
        exited = attempt(job, join(), channel)
    redact_log(path, logged)  # the driver does so too, but it lacks the variables of this node
    for file in sources.edited:
        text = f"{file.name} has changed since this launch began. Trials keep its earlier version."
        channel.send(Warned(text))
    gpus = [gpu for gpu in map(torch.device, placement.devices) if gpu.type == "cuda"]
    if not (gpus and torch.cuda.is_initialized()):
        return exited
    with logging_to(path, rank):
        return replace(exited, gpu=_report_memory(gpus, rank, channel))


def _report_memory(gpus: list[torch.device], rank: int, channel: Channel) -> GpuUse | None:
    """Logs each GPU's peak, and sends the highest of rank 0 to MLflow. Returns the use of a lone GPU."""
    peaks = {gpu: torch.cuda.max_memory_allocated(gpu) / 2**20 for gpu in gpus}
    for gpu, peak in peaks.items():
        log.info("peak GPU memory on %s: %.0f MB", gpu, peak)
    if rank == 0:
        channel.send(StepsLogged([(PEAK, 0, max(peaks.values()))]))
    if len(gpus) > 1:
        return None
    total = torch.cuda.get_device_properties(gpus[0]).total_memory
    return GpuUse(torch.cuda.max_memory_reserved(gpus[0]), total)
