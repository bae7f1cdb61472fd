"""What a new attempt costs, and the memory of a slot. It takes about a minute.

python -m benchmarks.attempt_cost
"""

import contextlib
import gc
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.sweeps.measuring import HERE, measure
from tune.distributed.context import DistContext
from tune.protocol.job import CheckPlan, EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import Channel, Message
from tune.scoring.objective import Objective, RunningScore
from tune.storage.layout import TrialFolder
from tune.system.sources import PinnedSources
from tune.worker.attempt import attempt
from tune.worker.launcher import Launcher
from tune.worker.messages import Placement, TemplateSpec

ROUNDS = 40
TRAINABLE = "benchmarks.attempt_cost"


def train(params: dict[str, Any], trial: Any) -> None:
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.Adam(model.parameters())
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        loss = model(torch.ones(8)).square().sum()
        loss.backward()
        optimizer.step()
        trial.report({"loss": loss})


class Silent(Channel):
    def send(self, message: Message) -> None:
        assert not getattr(message, "error", None), message


def attempts() -> None:
    """The same one-epoch trial in a fork and, as its peer, in a process that has run it before."""
    with TemporaryDirectory() as scratch, contextlib.chdir(Path(__file__).parents[1]):
        folder, times = Path(scratch), []
        program, sources = Program(TRAINABLE, Path.cwd()), PinnedSources(folder / "sources")
        spec = TemplateSpec(program, folder / "cache", sources, Placement(has_group=True), folder / "log.txt")
        with Launcher(spec) as launcher:
            for number in range(ROUNDS):
                score = RunningScore(Objective("loss", "min", 1))
                files = Files(TrialFolder(folder / str(number)))
                job = Job(program, TrialSpec({}), EpochPlan(score), files, CheckPlan(compares_variables=True))
                began = time.perf_counter()
                Silent().send(launcher.run(job, Silent()))
                between = time.perf_counter()
                attempt(job, DistContext(), Silent())
                gc.freeze()  # as in a template
                times.append((between - began, time.perf_counter() - between))
    forked, reused = (1000 * median(column) for column in zip(*times, strict=True))
    print(f"In a fork {forked:.0f} ms, in a used process {reused:.0f} ms.")
    print(f"A new attempt costs {forked - reused:.0f} ms. The target is 100.")


def memory() -> None:
    """The peak of a whole Fashion-MNIST sweep, with shared pages counted once."""
    few, many = (measure([*HERE, f"concurrency={n}", "resources.cpus=0.25"], memory=True) for n in (2, 6))
    print(f"2 slots take {few.peak_bytes / 2**30:.1f} GB, and 6 take {many.peak_bytes / 2**30:.1f} GB.")
    print(f"A further slot takes {(many.peak_bytes - few.peak_bytes) / 4 / 2**20:.0f} MB.")


if __name__ == "__main__":
    attempts()
    memory()
