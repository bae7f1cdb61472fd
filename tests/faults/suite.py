"""Kills real processes of a real sweep at seeded random moments, and counts what that cost.

python -m tests.faults.suite 50
"""

import contextlib
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from mlflow import MlflowClient

import tests.conftest  # noqa: F401  (keeps telemetry off, also outside pytest)
from tests.servers import MlflowServer
from tests.sweeps import Command, journal, newest, summary, wait_for, write_project

TRAINABLE = """
    def train(params, trial):
        layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        model = trial.prepare(nn.Sequential(*layers))
        optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
        trial.keep(model=model, optimizer=optimizer)
        Path(f"rank-{trial.rank}.pid").write_text(f"{os.getpid()}.")
        for epoch in trial.epochs():
            with (trial.folder / "witness").open("a") as witness:
                print(epoch, time.time(), file=witness)
            for _ in range(3):
                rows = torch.randn(16, 4)
                loss = (model(rows) - rows.sum(1, keepdim=True)).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                time.sleep(0.04 if Path("slow").exists() else 0)
            trial.report({"score": -loss, "steps": trial.unwrap(model)[1].num_batches_tracked})
    """
SPACE = {"params": {"lr": {"loguniform": [1e-3, 1]}}, "epochs": 9, "concurrency": 1}


class Ordeal:
    """One sweep that suffers faults, and then the same sweep in peace."""

    def __init__(self, folder, workers, seed):
        self.folder, self.workers, self.random = folder, workers, random.Random(seed)
        self.seen, self.processes_left = [], 0
        for name in ("faults", "peace"):
            write_project(folder / name, TRAINABLE, **SPACE, resources={"workers": workers})
        self.here = folder / "faults"

    def run(self, faults):
        (self.here / "slow").touch()
        with MlflowServer(self.folder) as self.server:
            try:
                self._launch(trials=10_000)
                for fault in faults:
                    getattr(self, f"_kill_{fault}")()
                    self.seen += journal(self.here, "trained")
                self._await_a_moment_of_training()
                self.sweep.process.terminate()
                self._count_leftovers(self.sweep.finish(143))
                (self.here / "slow").unlink()
                trials = len(summary(self.here)["trials"]) + 1
                self._count_leftovers(self._launch(trials).finish())
                Command("sweep", "space=space.yaml", f"trials={trials}", cwd=self.folder / "peace").finish()
                return self._audit()
            finally:
                self.sweep.process.kill()

    def _launch(self, trials):
        words = [
            "space=space.yaml",
            "resume=last",
            f"trials={trials}",
            f"mlflow={{uri: '{self.server.uri}'}}",
        ]
        self.sweep = Command("sweep", *words, cwd=self.here)
        return self.sweep

    def _await_a_moment_of_training(self):
        # Twice, as the first may have been on its way when the last fault struck.
        for _ in range(2):
            now = time.time() + 0.3
            self.sweep.wait_until(
                lambda now=now: any(e["time"] > now for e in journal(self.here, "trained")[-1:])
            )
        time.sleep(self.random.uniform(0, 0.6))

    def _kill_driver(self, starting=False):
        time.sleep(self.random.uniform(0.2, 12)) if starting else self._await_a_moment_of_training()
        self.sweep.process.kill()
        self._count_leftovers(self.sweep.finish(-9))
        self._launch(trials=10_000)

    def _kill_starting_driver(self):
        self._kill_driver(starting=True)

    def _kill_worker(self):
        self._await_a_moment_of_training()
        file = self.here / f"rank-{self.random.randrange(self.workers)}.pid"
        pid = int(wait_for(lambda: file.read_text().rpartition(".")[0]))
        assert pid in [process.pid for process in self.sweep.processes()]
        starts = len(journal(self.here, "ended"))
        os.kill(pid, 9)
        self.sweep.wait_until(lambda: len(journal(self.here, "ended")) > starts)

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

    def _audit(self):
        result, client = summary(self.here), MlflowClient(self.server.uri)
        epochs = journal(self.here, "trained")
        recorded = Counter((event["number"], event["epoch"]) for event in epochs)
        shown = Counter(
            (trial["number"], point.step)
            for trial in result["trials"]
            for point in client.get_metric_history(trial["mlflow_run_id"], "steps")
        )
        lost = {(event["number"], event["epoch"]) for event in self.seen if event not in epochs}
        lost |= recorded.keys() - shown.keys()
        # The resume check may train a first promotion from its start, but nothing else may.
        checks = journal(self.here, "checked")
        again = [event for event in journal(self.here, "started") if event["from_start"]]
        assert all(c["passed"] and all(event["time"] < c["time"] for event in again) for c in checks)
        for event in epochs:
            for_the_check = any(e["number"] == event["number"] and e["time"] > event["time"] for e in again)
            witness = newest(self.here) / f"trials/{event['number']:04d}/files/witness"
            begun = [line.split() for line in witness.read_text().splitlines()]
            trained_again = any(
                int(epoch) == event["epoch"] and float(at) > event["time"] + 0.002 for epoch, at in begun
            )
            if (trained_again and not for_the_check) or event["values"]["steps"] != 3 * event["epoch"]:
                lost.add((event["number"], event["epoch"]))
        runs = client.search_runs(["1"], max_results=50_000)
        return {
            "epochs": len(recorded),
            "epochs lost": len(lost),
            "epochs doubled": sum(count - 1 for count in [*recorded.values(), *shown.values()]),
            "runs doubled": len(runs) - len(result["trials"]) - 1,
            "runs not finished": sum(run.info.status != "FINISHED" for run in runs),
            "processes left": self.processes_left,
            "differences from a sweep in peace": self._differences(),
        }

    def _differences(self):
        def ending(folder):
            result = summary(folder)
            weights = torch.load(newest(folder) / result["best"]["checkpoint"])["model"]
            trials = [{k: v for k, v in trial.items() if k != "mlflow_run_id"} for trial in result["trials"]]
            return [*trials, {name: tensor.tolist() for name, tensor in weights.items()}]

        return sum(
            ours != theirs
            for ours, theirs in zip(ending(self.here), ending(self.folder / "peace"), strict=True)
        )


def main(count, seed=0):
    rng, total, kinds = random.Random(seed), Counter(), Counter()
    for workers in (1, 2):
        weights = {"driver": 3, "starting_driver": 2, "worker": 17, "mlflow": 3}
        faults = rng.choices([*weights], [*weights.values()], k=(count + workers - 1) // 2)
        kinds.update("one DDP rank" if (fault, workers) == ("worker", 2) else fault for fault in faults)
        with tempfile.TemporaryDirectory() as folder:
            total.update(Ordeal(Path(folder), workers, seed).run(faults))
    print(f"{count} faults:", ", ".join(f"{number} {kind}" for kind, number in kinds.items()))
    print(", ".join(f"{name} {number}" for name, number in total.items()))
    return any(number for name, number in total.items() if name != "epochs")


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:] or [50])))
