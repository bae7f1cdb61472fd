"""How long `tune.report` takes to bring MLflow up to date with a million step points.

python -m benchmarks.catch_up [URI]

Without a URI, the store is a new SQLite file. CPU time is that of the command and its writer, not a server's.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report_speed import write_sweep
from tune.storage.steps import StepWriter

TRIALS, NAMES, STEPS = 10, ("loss", "lr", "grad_norm", "speed"), 25_000


def timed(command: list[str]) -> str:
    def cpu() -> float:
        return os.times().children_user + os.times().children_system

    began, used = time.perf_counter(), cpu()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - began:.0f} s, {cpu() - used:.0f} s of CPU"


def main() -> None:
    with TemporaryDirectory() as output:
        uri = sys.argv[1] if sys.argv[1:] else f"sqlite:///{output}/mlflow.db"
        folder = write_sweep(Path(output), TRIALS).folder
        for number in range(TRIALS):
            folder.trial(number).path.mkdir(parents=True, exist_ok=True)
            points = ((name, step, 1 / (1 + step)) for step in range(STEPS) for name in NAMES)
            StepWriter(folder.trial(number).steps).add(points)
        command = [sys.executable, "-m", "tune.report", f"sweep={folder.path}", f"mlflow.uri={uri}"]
        print(f"{TRIALS * len(NAMES) * STEPS:,} points missing: {timed(command)}", flush=True)
        print(f"None missing: {timed(command)}")


if __name__ == "__main__":
    main()
