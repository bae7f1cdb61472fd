"""Runs the jobs of a command that has no Ray, such as `tune.train`."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from tune.distributed.context import DistContext
from tune.protocol.job import Job, Program
from tune.protocol.messages import Channel, Exited, Warned
from tune.system.hash_seed import own_hash_seed
from tune.system.process import temporary_folder
from tune.trial import caching
from tune.worker.attempt import attempt
from tune.worker.launcher import Launcher
from tune.worker.messages import TemplateSpec

_NO_HASH_SEED = (
    "Inside another program, such as a debugger, a set of strings may have another order than in a sweep. "
    "To get the same, start it with PYTHONHASHSEED={}."
)


@contextlib.contextmanager
def local_runner(
    program: Program, device: torch.device, reraise: bool = False, is_used: bool = False
) -> Iterator[Callable[[Job, Channel], Exited]]:
    """Yields a function that runs jobs of this program, and sends and returns how each ended.

    The first job runs in this process, so that a debugger works. A later one would see what the first has
    left behind, so it gets a process of its own. So does the first, if this process `is_used` already,
    or has another hash seed.
    """
    with temporary_folder() as scratch:
        spec = TemplateSpec.alone(program, device, Path(scratch))
        launcher = Launcher(spec, starts_ahead=False)

        def run(job: Job, channel: Channel) -> Exited:
            nonlocal is_used
            if program.command or (not is_used and own_hash_seed() in (None, program.hash_seed)):
                is_used = True
                del sys.argv[1:]
                if own_hash_seed() is None and not program.command:
                    channel.send(Warned(_NO_HASH_SEED.format(program.hash_seed)))
                caching.store_in(spec.cache)
                if device.type == "cuda" and not program.command:
                    torch.cuda.set_device(device)
                return attempt(job, DistContext(device), channel, reraise)
            gc.collect()
            torch.cuda.empty_cache()
            channel.send(exited := launcher.run(job, channel))
            return exited

        with launcher:
            yield run
