"""Runs jobs as a slot does, each in a fork of a template, but with no Ray."""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.harness import Run
from tune.protocol import Job
from tune.scoring import Objective, RunningScore
from tune.system.sources import PinnedSources
from tune.worker.launcher import Launcher
from tune.worker.messages import Placement, TemplateSpec


def launcher_for(trainable, folder, python=None, **spec):
    """`python` is the fixture of that name, which spares the template its import of torch."""
    spec = {"placement": Placement(has_group=True), "log": folder / "import.txt", "hash_seed": 0} | spec
    spec = {"cache": folder / "cache", "sources": PinnedSources(folder / "sources")} | spec
    return Launcher(TemplateSpec(str(trainable), folder, **spec), python)


def run_in(launcher, trainable, folder, params=None, epochs=1, is_to_end=lambda: False, **fields):
    """One attempt, in a folder of its own under `folder`."""
    own = Path(folder, f"trial-{time.monotonic_ns()}")
    running_score = RunningScore(Objective("score", "max", epochs))
    run = Run(Job(str(trainable), params or {}, running_score, own, Path(folder), **fields))
    run.messages.append(launcher.run(run.job, run, is_to_end))
    return run


@contextlib.contextmanager
def attempts(trainable, folder, python=None, **spec):
    """Yields a function that runs one."""
    with launcher_for(trainable, folder, python, **spec) as launcher:
        yield partial(run_in, launcher, trainable, folder)


class ForkingExecutor:
    """A sweep's executor with one slot."""

    def __init__(self, python):
        self._python = python

    def run(self, context):
        from tune.executors.local import DirectChannel

        controller = context.controller
        context.begin()
        folder = Path(tempfile.mkdtemp(dir=Path.cwd(), prefix="."))  # as each launch has its own
        own = {"cache": folder / "cache", "sources": PinnedSources(folder / "sources")}
        with launcher_for(controller.config.trainable, Path.cwd(), self._python, **own) as launcher:
            while job := controller.start(slot=0):
                channel = DirectChannel(controller, job.number)
                channel.send(launcher.run(job, channel))

    def interrupt(self):
        raise KeyboardInterrupt


def sweep_in_forks(python, space=None, resume=None, **overrides):
    """As `tune.run` with one slot."""
    import tune
    from tune.driver.run import run_sweep
    from tune.driver.setup import Request, open_sweep
    from tune.reporting.view import View

    with open_sweep(Request("sweep", space, overrides=overrides, resume=resume)) as handle:
        run_sweep(handle, ForkingExecutor(python), View())
    return tune.load(handle.record.folder.path)
