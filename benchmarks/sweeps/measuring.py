"""Runs one way as a command of its own, and measures it from outside."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from benchmarks.sweeps import AT_ONCE, FACTOR, LOG_SCALE, RANGES
from benchmarks.sweeps.notes import read_notes

ROOT = Path(__file__).parents[2]
HERE = ["tune.sweep", "space=space.json", "sampler=tpe"]


@dataclass
class Measurement:
    wall: float
    # For each epoch, the seconds from the command's start, and what the trainable noted.
    times: list[float]
    values: list[float]
    cpu_seconds: list[float]
    peak_bytes: int

    @property
    def warm_rate(self) -> float:
        """Epochs a second."""
        return self._per_warm_second([1] * len(self.times))

    @property
    def training_share(self) -> float:
        """Of the cores' time. Unlike the rate, it holds still when a shared machine changes its speed."""
        return self._per_warm_second(self.cpu_seconds) / AT_ONCE

    def _per_warm_second(self, amounts: list[float]) -> float:
        """Without the first and last tenth of the epochs, in which not every worker is at work."""
        first, last = len(self.times) // 10, len(self.times) * 9 // 10
        return sum(amounts[first + 1 : last + 1]) / (self.times[last] - self.times[first])

    def best_by(self, seconds: float) -> float:
        return max(value for at, value in zip(self.times, self.values, strict=True) if at <= seconds)


def processes_of(run: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """All that started after it. Its templates are nobody's children, so nothing else may start meanwhile."""
    began = psutil.Process(run.pid).create_time()
    return [one for one in psutil.process_iter(["create_time"]) if one.info["create_time"] >= began]


def memory_of(run: subprocess.Popen[bytes]) -> int:
    """The sum over the command's processes, with shared pages counted once."""
    total = 0
    for process in processes_of(run):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def _peak_memory(run: subprocess.Popen[bytes]) -> int:
    """Until the command ends."""
    peak = 0
    while run.poll() is None:
        peak = max(peak, memory_of(run))
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(3)
    return peak


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    notes: Path
    output: Path

    def check(self) -> None:
        """Ends the benchmark if the command has ended."""
        if self.process.poll() is not None:
            self.fail()

    def fail(self) -> NoReturn:
        sys.exit(f"{self.process.args!r} failed:\n{self.output.read_text()[-3000:]}")


@contextlib.contextmanager
def running(
    words: list[str], trials: int, epochs: int, seed: int = 0, root: Path = ROOT, **settings: Any
) -> Iterator[Running]:
    """Starts the command in an empty folder, and ends it with all its processes. `settings` are a space's."""
    config = {
        "trainable": "benchmarks.sweeps.workload",
        "metric": "accuracy",
        "mode": "max",
        "trials": trials,
        "epochs": epochs,
        "seed": seed,
        "asha": {"grace": 1, "factor": FACTOR},
        "concurrency": AT_ONCE,
        "resources": {"gpus": 0},
        "params": {name: {"loguniform" if name in LOG_SCALE else "uniform": RANGES[name]} for name in RANGES},
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        notes, output = Path(folder, "epochs.txt"), Path(folder, "output.txt")
        Path(folder, "space.json").write_text(json.dumps(config | settings))
        environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"} | {
            "BENCHMARK_EPOCHS": str(notes),
            "BENCHMARK_TRIALS": str(trials),
            "BENCHMARK_MOST_EPOCHS": str(epochs),
            "BENCHMARK_SEED": str(seed),
            "PYTHONPATH": str(root),
            "RAY_ADDRESS": "local",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", *words]
        with (
            output.open("w") as log,
            subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0
            ) as run,
        ):
            try:
                yield Running(run, notes, output)
            finally:
                if run.poll() is None:
                    os.killpg(run.pid, 15)


def measure(
    words: list[str],
    trials: int = 24,
    epochs: int = 9,
    seed: int = 0,
    seconds: float | None = None,
    memory: bool = False,
    root: Path = ROOT,
) -> Measurement:
    """With `seconds`, the command is ended then, with all its processes. Watching `memory` slows it."""
    began = time.time()
    with running(words, trials, epochs, seed, root) as run:
        peak = _peak_memory(run.process) if memory else 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            if run.process.wait(seconds):
                run.fail()
        wall, (times, values, cpu) = time.time() - began, zip(*read_notes(run.notes), strict=True)
    return Measurement(wall, [at - began for at in times], list(values), list(cpu), peak)
