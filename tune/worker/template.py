"""The template process: it imports torch and the trainable, and forks an attempt for each job.

It never sees a job, so every attempt starts from the same state. Where a fork would be unsafe, the process
runs one job itself.
"""

import contextlib
import gc
import logging
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import torch

from tune.compat import stdlib, tqdm
from tune.compat import torch as torch_compat
from tune.distributed.context import DistContext, start_group, start_lone_group
from tune.protocol.job import Program
from tune.protocol.messages import Warned
from tune.system.process import use_huge_pages
from tune.trial import caching
from tune.worker import exiting, supervisor
from tune.worker.fork_safety import Inventory
from tune.worker.importing import load_trainable
from tune.worker.messages import RemoteChannel, TemplateSpec
from tune.worker.output import printing_to
from tune.worker.running import run_job
from tune.worker.standalone import as_under_torchrun
from tune.worker.supervised import SECONDS_TO_END

_NOT_SHARED = (
    "Each trial has a process of its own, so functools.cache computes {} again in each. To compute that "
    "once, write tune.cache in its place."
)


def main(descriptor: int) -> NoReturn:
    """The supervisor calls it, with the descriptor that leads to the launcher."""
    gc.disable()
    launcher, files = Connection(descriptor), exiting.OpenFiles()
    with contextlib.suppress(EOFError, ConnectionError):  # the launcher has gone
        spec: TemplateSpec = launcher.recv()
        _prepare(spec)
        attempt, obstacle = launcher.recv()
        if obstacle and obstacle.cuda:
            _use_device(spec)
        before = Inventory()
        ranks = DistContext(_device(spec), spec.placement.rank, spec.placement.size)
        import_ahead(spec.program, ranks, spec.log, lambda: _start_group(spec, attempt), spec.import_more)
        files.note()
        caches = caching.FunctoolsCaches()
        obstacle = obstacle or before.obstacle_since(_device(spec).type == "cuda")
        # A collection in a fork would write to every page that it shares with the template.
        gc.freeze()
        gc.enable()
        if not obstacle:
            use_huge_pages()
        launcher.send(obstacle)
        _run_attempt(spec, launcher if obstacle else _serve_forks(spec, descriptor, files), caches)
    exiting.leave(files)


def _prepare(spec: TemplateSpec) -> None:
    """What does not depend on the trainable."""
    del sys.argv[1:]
    os.nice(max(0, spec.niceness - os.nice(0)))
    logging.getLogger("tune").setLevel(logging.INFO)
    caching.store_in(spec.cache, spec.placement.rank)
    stdlib.import_pinned(spec.sources)
    if spec.prepare:
        spec.prepare()
    if not spec.is_command:
        torch_compat.import_compiler()
    tqdm.keep_to_this_process()


def import_ahead(
    program: Program,
    ranks: DistContext,
    log: Path | None,
    start: Callable[[], None] = start_lone_group,
    import_more: Callable[[], None] | None = None,
) -> None:
    """Imports the trainable before any trial's clock runs. An attempt imports again, and reports an error."""
    with (
        contextlib.suppress(Exception, SystemExit),
        printing_to(log) if log else contextlib.nullcontext(),
        contextlib.chdir(program.workdir),
        as_under_torchrun(ranks, program.torchrun),
    ):
        load_trainable(program.trainable, program.workdir, start)
        if import_more:
            import_more()


def _serve_forks(spec: TemplateSpec, descriptor: int, files: exiting.OpenFiles) -> Connection:
    """Returns in each fork, with its way to the launcher. Raises EOFError in the template, at its end."""
    supervisor.adopt_orphans()
    places = exiting.reading_places()
    with socket.socket(fileno=os.dup(descriptor)) as launcher:
        while received := socket.recv_fds(launcher, 1, 2)[1]:
            calls, lifeline = received
            files.flush()  # or each fork would write what is in their buffers
            for file, place in places.items():  # forks share their place in an open file
                os.lseek(file, place, os.SEEK_SET)
            if not (pid := supervisor.fork()):
                os.close(lifeline)
                os.close(descriptor)
                os.set_inheritable(calls, False)
                stdlib.forget_exit_handlers()  # they would take away what later attempts need
                return Connection(calls)
            os.close(calls)
            supervisor.report(lifeline, supervisor.supervise(pid, lifeline, SECONDS_TO_END * spec.is_command))
            os.close(lifeline)
    raise EOFError


def _run_attempt(spec: TemplateSpec, launcher: Connection, caches: caching.FunctoolsCaches) -> None:
    attempt, job, has_frozen_store = launcher.recv()
    channel = RemoteChannel(launcher)

    def join() -> DistContext:
        _use_device(spec)
        if not spec.placement.has_group:
            return DistContext(_device(spec))
        if not torch.distributed.is_initialized():
            _start_group(spec, attempt)
        return DistContext.join(_device(spec))

    job = replace(job, files=replace(job.files, frozen=channel if has_frozen_store else None))
    exited = run_job(job, channel, spec.placement, join, spec.sources, logs_output=bool(spec.log))
    if job.epochs.judged and (names := caches.filled_since()):
        channel.send(Warned(_NOT_SHARED.format(" and ".join(sorted(names))), topic="functools.cache"))
    channel.send(exited)


def _device(spec: TemplateSpec) -> torch.device:
    return torch.device(spec.placement.devices[0])


def _use_device(spec: TemplateSpec) -> None:
    if _device(spec).type == "cuda" and not spec.is_command:
        torch.cuda.set_device(_device(spec))


def _start_group(spec: TemplateSpec, attempt: int) -> None:
    placement, cuda = spec.placement, _device(spec).type == "cuda" and not spec.is_command
    start_group(cuda, placement.rank, placement.size, placement.store, f"attempt-{attempt}")
