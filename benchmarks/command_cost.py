"""What a command trial costs beyond its script, against running the same script by hand.

usage: python -m benchmarks.command_cost

A trial's time runs from its start to the next one's, in a sweep with one slot. So it includes the sampler,
the journal and the messages, and leaves out Ray's start.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import tune

TRIALS, EPOCHS, TARGET = 30, 3, 0.2
SCRIPT = f"""
import time
for epoch in range({EPOCHS}):
    time.sleep(0.1)
    print(f"loss={{1 / (epoch + 1)}}")
"""


def by_hand() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "script.py"], check=True, capture_output=True)
    return time.perf_counter() - start


def in_a_sweep() -> list[float]:
    # All trials tie, so ASHA is asked at its rung and lets each of them go on.
    space = {"command": "python script.py ${args}", "metric": "loss", "mode": "min", "epochs": EPOCHS}
    tune.run(
        space | {"params": {"x": {"uniform": [0, 1]}}},
        trials=TRIALS,
        sampler="tpe",
        concurrency=1,
        verbosity=0,
    )
    events = [*map(json.loads, next(Path().glob("sweeps/*/*/journal.jsonl")).read_text().splitlines())]
    assert sum(event.get("status") == "completed" for event in events if event["event"] == "ended") == TRIALS
    return [b - a for a, b in pairwise(event["time"] for event in events if event["event"] == "started")]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("script.py").write_text(SCRIPT)
        before = [by_hand() for _ in range(TRIALS // 2)]
        swept = statistics.median(in_a_sweep())
        alone = statistics.median(before + [by_hand() for _ in range(TRIALS // 2)])
    print(f"median of {TRIALS} runs   seconds")
    print(f"by hand             {alone:7.3f}")
    print(f"as a trial          {swept:7.3f}")
    print(f"difference          {swept - alone:7.3f}  (at most {TARGET})")


if __name__ == "__main__":
    main()
