"""Runs jobs as a slot does, each in a fork of a template, but with no Ray."""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.harness import Run, job_for
from tune.protocol.job import Program
from tune.scoring.objective import Objective, RunningScore
from tune.system.sources import PinnedSources
from tune.worker.launcher import Launcher
from tune.worker.messages import Placement, TemplateSpec


def launcher_for(trainable, folder, **spec):
    program = Program(str(trainable), folder, spec.pop("hash_seed", 0), torchrun=spec.pop("torchrun", True))
    return _launcher(program, folder, **spec)


def _launcher(program, folder, **spec):
    spec = {"placement": Placement(has_group=True), "log": folder / "import.txt"} | spec
    spec = {"cache": folder / "cache", "sources": PinnedSources(folder / "sources")} | spec
    return Launcher(TemplateSpec(program, **spec))


def run_in(launcher, trainable, folder, params=None, epochs=1, is_to_end=lambda: False, **fields):
    """One attempt, in a folder of its own under `folder`."""
    own = Path(folder, f"trial-{time.monotonic_ns()}")
    running_score = RunningScore(Objective("score", "max", epochs))
    run = Run(job_for(trainable, params, running_score, own, folder, **fields))
    run.messages.append(launcher.run(run.job, run, is_to_end))
    return run


@contextlib.contextmanager
def attempts(trainable, folder, **spec):
    """Yields a function that runs one."""
    with launcher_for(trainable, folder, **spec) as launcher:
        yield partial(run_in, launcher, trainable, folder)


class ForkingBackend:
    """A sweep's backend with one slot."""

    def run(self, context):
        from tune.backends.local import DirectChannel

        controller, record = context.controller, context.controller.record
        context.begin()
        program = Program.of(record.config, context.handle.launch.workdir, record.header.hash_seed)
        with (
            tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".") as scratch,
            _launcher(program, Path(scratch)) as launcher,
        ):
            while attempt := controller.start(slot=0):
                channel = DirectChannel(controller, attempt)
                channel.send(launcher.run(attempt.job, channel))

    def interrupt(self):
        raise KeyboardInterrupt

    def release(self):
        """Nothing outlasts `run`."""


def sweep_in_forks(space=None, resume=None, **overrides):
    """As `tune.run` with one slot, but it returns also after an interruption."""
    import tune
    from tune.driver.run import run_sweep
    from tune.driver.setup import Request, open_sweep
    from tune.reporting.view import View

    with open_sweep(Request("sweep", space, overrides=overrides, resume=resume)) as handle:
        run_sweep(handle, ForkingBackend(), View())
    return tune.load(handle.record.folder.path)
