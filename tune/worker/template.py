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
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NoReturn

import torch

from tune.protocol import Warned
from tune.system import supervisor
from tune.system.huge_pages import use_huge_pages
from tune.system.supervised import SECONDS_TO_END
from tune.trial import caching
from tune.trial.compat import stdlib, tqdm
from tune.trial.compat import torch as torch_compat
from tune.trial.distributed import DistContext, start_group
from tune.trial.importing import load_trainable
from tune.trial.output import printing_to
from tune.trial.porting import as_under_torchrun
from tune.worker import exiting
from tune.worker.fork_safety import Inventory
from tune.worker.messages import RemoteChannel, TemplateSpec
from tune.worker.running import run_job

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
        _import(spec, attempt)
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


def _import(spec: TemplateSpec, attempt: int) -> None:
    """An error is left to the attempts, which import again and report it."""
    placement = spec.placement
    with (
        contextlib.suppress(Exception, SystemExit),
        printing_to(spec.log) if spec.log else contextlib.nullcontext(),
        contextlib.chdir(spec.workdir),
        as_under_torchrun(DistContext(_device(spec), placement.rank, placement.size), spec.torchrun),
    ):
        load_trainable(spec.trainable, spec.workdir, lambda: _start_group(spec, attempt))
        if spec.import_more:
            spec.import_more()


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

    job = replace(job, frozen=channel if has_frozen_store else None)
    exited = run_job(job, channel, spec.placement, join, spec.sources, logs_output=bool(spec.log))
    if job.judged and (names := caches.filled_since()):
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
