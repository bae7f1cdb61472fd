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

from tune.config.settings import Asha
from tune.driver.setup import Request, open_sweep
from tune.search import outcome
from tune.search.schedulers import asha
from tune.storage.events import Closed, Ended, Event, Launched, Proposed, Started, Trained
from tune.storage.record import Record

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
    """A sweep's folder, with a formula for its scores and real verdicts."""
    config = {"trainable": "json", "metric": "loss", "mode": "min", "trials": trials, "epochs": 27}
    with open_sweep(
        Request("sweep", config | {"params": PARAMS, "output": str(output), "mlflow": False})
    ) as new:
        record, rng, events = new.record, random.Random(0), list[Event]()

        def note(event: Event) -> None:
            events.append(event)
            record.state.apply(event)

        note(Launched())
        for number in range(trials):
            note(Proposed(number, params := record.config.params.sample(rng), "sampled"))
            note(Started(number, number % 8))
            trial, final = record.state.trials[number], abs(math.log10(params["lr"]) + 2) + params["dropout"]
            ended: Ended | None = None
            while ended is None:
                epoch = len(trial.epochs) + 1
                note(Trained(number, epoch, {"loss": final + 1 / epoch + rng.gauss(0, 0.05)}, 1.0))
                if trial.pending_rung:
                    note(asha.judge(record.state, trial, Asha()))
                ended = outcome.settled(trial)
            note(ended)
        note(Closed("completed"))
        record.journal.append(events)
    return record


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
