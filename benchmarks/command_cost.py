"""What a command's trial costs beyond its script, against running the same script by hand.

usage: python -m benchmarks.command_cost

The project has 2,000 source files beside a data folder of 100,000. A trial's time runs from its start to the
next one's, in a sweep with one slot. So it includes making and removing its folder, the sampler, the journal
and the messages, and leaves out Ray's start.
"""

import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import tune

TRIALS, TARGET, WRITES, LINES = 30, 0.3, 2000, 2_000_000
SCRIPTS = {
    "a trial of three epochs": """
import time
for epoch in range(3):
    time.sleep(0.1)
    print(f"loss={1 / (epoch + 1)}")
    open("model.pt", "w").write(open("data/7/7.txt").read())
""",
    f"{WRITES:,} appends to a file": f"""
for step in range({WRITES}):
    open("log.txt", "a").write("a row")
print("loss=1\\nloss=2\\nloss=3")
""",
    f"{LINES:,} lines of output": f"""
for step in range({LINES}):
    print(f"[2026-01-01 12:00:00] INFO step={{step}} train=0.1234 lr=0.001 grad_norm=1.25 speed=1234.5 img/s")
print("loss=1\\nloss=2\\nloss=3")
""",
}


def write_project() -> None:
    for folder, count, suffix in ("src", 2000, "py"), ("data", 100_000, "txt"):
        for number in range(count):
            Path(folder, str(number % 100)).mkdir(parents=True, exist_ok=True)
            Path(folder, str(number % 100), f"{number}.{suffix}").write_text(
                "x = 1\n" * 500 * (suffix == "py")
            )


def by_hand() -> float:
    """Unbuffered and into a file, as in a trial."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        subprocess.run([sys.executable, "-u", "script.py"], check=True, stdout=log)
    return time.perf_counter() - start


def in_a_sweep(trials: int) -> list[float]:
    # All trials tie, so ASHA is asked at its rung and lets each of them go on.
    space = {"command": "python script.py ${args}", "metric": "loss", "mode": "min", "epochs": 3}
    space |= {"params": {"x": {"uniform": [0, 1]}}, "sampler": "tpe", "concurrency": 1, "trials": trials}
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = tune.run(space, verbosity=0)
    assert [trial.status for trial in result.trials] == ["completed"] * trials
    events = map(json.loads, (result.folder / "journal.jsonl").read_text().splitlines())
    return [b - a for a, b in pairwise(event["time"] for event in events if event["event"] == "started")]


def main() -> None:
    print("| Script | By hand | As a trial | Difference | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_project()
        for index, (name, script) in enumerate(SCRIPTS.items()):
            Path("script.py").write_text(script)
            trials = 4 if index else TRIALS
            before = [by_hand() for _ in range(trials // 2)]
            swept = statistics.median(in_a_sweep(trials))
            alone = statistics.median(before + [by_hand() for _ in range(trials // 2)])
            print(f"| {name} | {alone:.2f} s | {swept:.2f} s | {swept - alone:.2f} s | {swept / alone:.2f} |")
    print(f"The first difference is to be under {TARGET} s.")


if __name__ == "__main__":
    main()
