"""The CPU time that a sweep spends on an epoch which trains nothing, by process. Each part takes a minute.

python -m benchmarks.epoch_cost [plain] [judged] [short] [sixteen]
"""

import contextlib
import sys
import time
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.sweeps import AT_ONCE
from benchmarks.sweeps.measuring import Running, memory_of, processes_of, running
from benchmarks.sweeps.notes import HOLD, read_notes
from tune.storage.record import Record

# By a word of their command lines. All others are Ray's own.
ROLES = {
    "ray::RayTrainWorker": "workers",
    "tune.sweep": "driver",
    "ray::Relay": "relays",
    "ray::ResourceTrainable": "relays",
    "tune.tracking.writer": "MLflow writer",
}
RAYS_OWN = "Ray's own"
FOLDERS = "sweeps/*/2*"
SECONDS = 15
# The share of a core that the driver may use. Nearer to all of it, workers queue for their decisions.
BUSY = 0.5
# Longer than the MLflow writer's longest pause.
SECONDS_OF_REST = 5
JUDGED = {"type": "ray.tune.schedulers.FIFOScheduler"}


@dataclass
class Spent:
    """CPU seconds by role, in that many seconds of wall time."""

    cpu: dict[str, float]
    seconds: float

    def per(self, count: float) -> str:
        each = ", ".join(f"{role} {1000 * seconds / count:.1f}" for role, seconds in self.cpu.items())
        return f"{1000 * sum(self.cpu.values()) / count:.1f} ms ({each})"


class Meter:
    """Counts the CPU time of a command's processes from now on."""

    def __init__(self, run: Running) -> None:
        self._run = run
        self.began, self._before = time.time(), self._read()

    def spent(self) -> Spent:
        cpu = dict.fromkeys([*ROLES.values(), RAYS_OWN], 0.0)
        root = psutil.Process(self._run.process.pid)
        ours = {root, *root.children(recursive=True)}
        for process, seconds in self._read().items():
            command = " ".join(process.cmdline()) if process in ours else ""
            role = next((role for word, role in ROLES.items() if word in command), RAYS_OWN)
            if process not in ours:  # a template and its attempts
                role = "workers"
            cpu[role] += seconds - self._before.get(process, 0)
        return Spent(cpu, time.time() - self.began)

    def _read(self) -> dict[psutil.Process, float]:
        """A process's time includes that of its children that have ended."""
        times = {}
        for process in processes_of(self._run.process):
            with contextlib.suppress(psutil.NoSuchProcess):
                times[process] = sum(process.cpu_times()[:4])
        return times


def hold(run: Running) -> Spent:
    """Holds the trials until all that their epochs have caused is done. Returns what the rest then costs."""
    (run.notes.parent / HOLD).touch()
    while True:
        meter = Meter(run)
        time.sleep(SECONDS_OF_REST)
        run.check()
        rest = meter.spent()
        if rest.cpu["driver"] < 0.05 * rest.seconds and rest.cpu["MLflow writer"] < 0.02 * rest.seconds:
            return rest


def watch(epochs: int, sleep: float = 0, slots: int = AT_ONCE, **settings: Any) -> None:
    space: dict[str, Any] = {
        "trainable": "benchmarks.sweeps.empty",
        "sampler": "random",
        "params": {"lr": {"loguniform": [1e-3, 1]}, "seconds": sleep},
        "concurrency": slots,
        "resources": {"gpus": 0, "cpus": AT_ONCE / slots},
    }
    with running(["tune.sweep", "space=space.json"], 100_000, epochs, **space | settings) as run:
        while not run.notes.exists() or len({worker for _, worker, _ in read_notes(run.notes)}) < slots:
            run.check()
            time.sleep(0.5)
        hold(run)
        meter = Meter(run)
        (run.notes.parent / HOLD).unlink()
        time.sleep(SECONDS)
        rest, cost = hold(run), meter.spent()
        begun = [(at, epoch) for at, _, epoch in read_notes(run.notes) if at > meter.began]
        rate, trials = len(begun) / (begun[-1][0] - begun[0][0]), sum(epoch == 1 for _, epoch in begun)
        print(f"  {len(begun)} epochs, {rate:.0f} a second, with {trials} new trials.")
        print(f"  An epoch costs {cost.per(len(begun))}")
        served = BUSY * len(begun) / cost.cpu["driver"]
        print(f"  So a driver that is {BUSY:.0%} busy serves {served:.0f} slots whose epochs take 1 s.")
        print(f"  A second of rest costs {rest.per(rest.seconds)}")
        # The resume check trains an epoch that is not recorded.
        recorded = sum(
            trial.total_epochs for trial in Record(next(run.notes.parent.glob(FOLDERS))).state.trials
        )
        print(f"  In all, {len(read_notes(run.notes))} epochs were trained, and {recorded} recorded.")
        print(f"  Memory: {memory_of(run.process) / 2**30:.1f} GB")


def plain() -> None:
    """Long trials, with no rungs"""
    watch(1000, asha=False)


def judged() -> None:
    """Long trials, in which each epoch waits for the scheduler"""
    watch(1000, scheduler=JUDGED)


def short() -> None:
    """ASHA over 9 epochs, so that most trials end after one"""
    watch(9)


def sixteen() -> None:
    """16 slots, whose epochs sleep for 0.25 s and wait for the scheduler: 64 a second at most"""
    watch(1000, sleep=0.25, slots=16, scheduler=JUDGED)


PARTS = {part.__name__: part for part in (plain, judged, short, sixteen)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(PARTS[name].__doc__)
        PARTS[name]()
