"""How long the report, the advice and the two space files take to write, for a small sweep and a large one.

python -m benchmarks.report_speed
"""

import math
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tune.backends.simulated import SimulatedBackend
from tune.driver.controller import Controller
from tune.driver.jobs import JobSettings
from tune.driver.search import Search
from tune.driver.setup import Request, open_sweep
from tune.protocol.job import Job
from tune.storage.record import Record
from tune.storage.recorder import Recorder

PARAMS = {
    "lr": {"loguniform": [1e-4, 1]},
    "width": {"logint": [32, 512]},
    "dropout": {"uniform": [0, 0.5]},
    "activation": {"choice": ["relu", "gelu", "tanh"]},
    "optimizer": {"choice": [{"type": "SGD", "momentum": {"uniform": [0, 1]}}, {"type": "Adam"}]},
}
# As at the end of a sweep: in a process that has the record and NumPy, and has yet to load the templates.
_TIMED = """
import sys, time, numpy
from tune.storage.record import Record
record, began = Record(sys.argv[1]), time.process_time()
from tune.driver.reports import present
present(record, sys.exit)
print(f"{time.process_time() - began:.2f}")
"""


def write_sweep(output: Path, trials: int) -> Record:
    """A sweep's folder, with a formula for its scores and real decisions."""
    config = {"trainable": "json", "metric": "loss", "mode": "min", "trials": trials, "epochs": 27}
    config |= {"params": PARAMS, "output": str(output), "mlflow": False, "sampler": "random"}
    rng = random.Random(0)

    def loss(job: Job, epoch: int) -> float:
        final = abs(math.log10(job.trial.params["lr"]) + 2) + job.trial.params["dropout"]
        return float(final + 1 / epoch + rng.gauss(0, 0.05))

    with open_sweep(Request("sweep", config)) as new:
        controller = Controller(Search(Recorder(new.record), JobSettings(Path.cwd()), warn=print))
        controller.search.open(time.time())
        SimulatedBackend(loss, slots=8, resumable=False).run_all(controller)
        controller.close()
    return new.record


def main() -> None:
    for trials in 24, 2000:
        with TemporaryDirectory() as output:
            folder, began = write_sweep(Path(output), trials).folder, time.perf_counter()
            subprocess.check_output([sys.executable, "-m", "tune.report", f"sweep={folder.path}"])
            whole = time.perf_counter() - began
            added = subprocess.check_output([sys.executable, "-c", _TIMED, folder.path], text=True).strip()
            size = folder.report.stat().st_size / 1e6
            print(f"{trials} trials: {added} s of CPU at the end; tune.report {whole:.1f} s; {size:.2f} MB")


if __name__ == "__main__":
    main()
