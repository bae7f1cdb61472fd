"""Kills real processes of a real sweep at seeded random moments, and counts what that cost.

python -m tests.faults.suite 50 [SEED]
"""

import contextlib
import math
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mlflow import MlflowClient

import tests.conftest  # noqa: F401  (keeps telemetry off, also outside pytest)
from tests import preloaded
from tests.faults import counts, project
from tests.servers import MlflowServer
from tests.sweeps import Command, journal, newest, summary, wait_for
from tune.storage.record import Record

# How often each kind strikes during the search, and during the reruns that follow it.
IN_THE_SEARCH = {"driver": 3, "starting_driver": 2, "steered_driver": 2, "worker": 15, "mlflow": 3}
IN_THE_RERUNS = {"driver": 1, "worker": 2}


class Ordeal:
    """One sweep that suffers faults, and then the same sweep in peace."""

    def __init__(self, folder, workers, seed):
        self.folder, self.workers, self.random = folder, workers, random.Random(seed)
        self.seen, self.requests, self.processes_left = [], [], 0
        self.here, self.budget, self.to_come = folder / "faults", [], []

    def run(self, faults, in_the_reruns=()):
        """Returns what the faults cost, and how often each feature came up."""
        # The reruns must outlast their faults.
        project.write_projects(self.folder, ("faults", "peace"), self.workers, 2 + len(in_the_reruns) // 2)
        with MlflowServer(self.folder) as self.server:
            try:
                trials = self._suffer(faults, in_the_reruns)
                suffered, peace = self.here, self.folder / "peace"
                costs = counts.costs(suffered, MlflowClient(self.server.uri), self.seen, self.requests)
                # It gets its budget by steering too, since a search may plan by the one it is launched with.
                self.here, self.budget = peace, [f"trials={trials}"]
                self.sweep = Command("sweep", "space=space.yaml", "trials=10000", cwd=peace)
                self._await_the_end()
            finally:
                self.sweep.process.kill()
        costs["processes left"] = self.processes_left
        costs["differences from a sweep in peace"] = counts.differences(suffered, peace)
        return costs, counts.features(suffered)

    def _suffer(self, faults, in_the_reruns):
        """The search goes on for as long as its faults last. Returns the number of trials that this took."""
        (self.here / "slow").touch()
        self.to_come = [*faults, *in_the_reruns]
        self._launch()
        self._strike(faults)
        self._wait_until(
            lambda: any(event["origin"] == "sampled" for event in journal(self.here, "proposed"))
        )
        self._await_a_moment_of_training()
        self.sweep.process.terminate()
        self._count_leftovers(self.sweep.finish(143))
        assert summary(self.here)["status"] == "interrupted"
        trials = sum(event["origin"] != "added" for event in journal(self.here, "proposed")) + 1
        self._steer(f"trials={trials}")
        self._launch()
        if in_the_reruns:
            self._wait_until(lambda: journal(self.here, "started", "reruns"))
            self._strike(in_the_reruns)
        (self.here / "slow").unlink()
        self._await_the_end()
        return trials

    def _strike(self, faults):
        for fault in faults:
            self.to_come.remove(fault)
            getattr(self, f"_kill_{fault}")()
            self.seen += counts.events(self.here, "trained")

    def _launch(self):
        words = ["space=space.yaml", "resume=last", "trials=10000", f"mlflow={{uri: '{self.server.uri}'}}"]
        is_to_be_killed = {*self.to_come} - {"mlflow"}  # that takes real processes
        self.sweep = Command(
            "sweep", *words, cwd=self.here, env={preloaded.FOLDER: ""} if is_to_be_killed else {}
        )

    def _steer(self, *words):
        self.requests += [word.partition("=")[0] for word in words]
        Command("steer", "sweep=last", *words, cwd=self.here).finish()

    def _steer_if_due(self):
        if (self.here / "to-steer").exists() and not (self.here / "steered").exists():
            trials = Record(newest(self.here)).state.trials
            stops = [f"stop={trial.number}" for trial in trials if trial.paused][-1:]
            self._steer(project.ADDED, *stops, *self.budget)
            wait_for(lambda: any(event["key"] == "add" for event in journal(self.here, "steered")))
            (self.here / "steered").touch()

    def _wait_until(self, condition):
        self.sweep.wait_until(lambda: self._steer_if_due() or condition(), timeout=900)

    def _await_the_end(self):
        self._wait_until((self.here / "steered").exists)
        self._count_leftovers(self.sweep.finish(timeout=1800))

    def _await_a_moment_of_training(self):
        # Twice, as the first may have been on its way when the last fault struck.
        for _ in range(2):
            now = time.time() + 0.3
            self._wait_until(
                lambda now=now: any(e["time"] > now for e in counts.events(self.here, "trained")[-1:])
            )
        time.sleep(self.random.uniform(0, 0.6))

    def _kill_driver(self):
        self._await_a_moment_of_training()
        self._replace_driver()

    def _kill_starting_driver(self):
        time.sleep(self.random.uniform(0.2, 12))
        self._replace_driver()

    def _kill_steered_driver(self):
        """A request is in the folder, and the driver may or may not have recorded it."""
        self._await_a_moment_of_training()
        recorded, hours = len(journal(self.here, "steered")), 100 + len(self.requests)
        self.requests.append("limits.time")
        steer = Command("steer", "sweep=last", f"limits.time={hours}h", cwd=self.here)
        inbox = newest(self.here) / ".requests"
        wait_for(lambda: [*inbox.glob("[0-9]*")] or len(journal(self.here, "steered")) > recorded)
        time.sleep(self.random.uniform(0, 0.3))
        self._replace_driver(meanwhile=steer.finish)

    def _replace_driver(self, meanwhile=lambda: None):
        self.sweep.process.kill()
        self._count_leftovers(self.sweep.finish(-9))
        meanwhile()
        self._launch()

    def _kill_worker(self):
        self._await_a_moment_of_training()
        file = self.here / f"rank-{self.random.randrange(self.workers)}.pid"
        whole_slot = self.random.random() < 0.5

        def killed():
            """The process of an attempt, or the Ray worker that it belongs to. An attempt is soon over."""
            for process in self.sweep.processes():
                is_worker = "ray::RayTrainWorker" in " ".join(process.info["cmdline"] or [])
                if is_worker if whole_slot else f"{process.pid}." == file.read_text():
                    with contextlib.suppress(ProcessLookupError):
                        return os.kill(process.pid, 9) is None
            return False

        ends = len(counts.events(self.here, "ended"))
        self._wait_until(killed)
        self._wait_until(lambda: len(counts.events(self.here, "ended")) > ends)

    def _kill_mlflow(self):
        self._await_a_moment_of_training()
        self.server.kill()
        self._await_a_moment_of_training()
        self.server.start()

    def _count_leftovers(self, command):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not command.processes(), timeout=60)
        for process in command.processes():
            print("left behind:", process.info["cmdline"])
            self.processes_left += 1
            process.kill()


def draw(kinds, count, rng):
    """Without replacement, so that the rare kinds are not left to chance."""
    rounds = math.ceil(count / sum(kinds.values()))
    return rng.sample([*Counter(kinds).elements()] * rounds, count)


def main(count, seed=0):
    rng, total, features, kinds = random.Random(seed), Counter(), Counter(), Counter()
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"The sweeps are in {folder}, which is removed if nothing is wrong.", flush=True)
    for workers in (1, 2):
        own = (count + workers - 1) // 2
        early, late = draw(IN_THE_SEARCH, own - own // 5, rng), draw(IN_THE_RERUNS, own // 5, rng)
        kinds.update("one DDP rank" if (fault, workers) == ("worker", 2) else fault for fault in early + late)
        costs, covered = Ordeal(folder / str(workers), workers, seed).run(early, late)
        total.update(costs)
        features.update(covered)
    minutes = (time.monotonic() - began) / 60
    print(f"{count} faults in {minutes:.0f} minutes:", ", ".join(f"{n} {kind}" for kind, n in kinds.items()))
    print("Trials and reruns:", ", ".join(f"{number} {name}" for name, number in features.items()))
    print(", ".join(f"{name} {number}" for name, number in total.items()))
    if not (wrong := any(number for name, number in total.items() if name != "epochs")):
        shutil.rmtree(folder)
    return wrong


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:] or [50])))
