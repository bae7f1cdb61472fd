"""How long `tune.check` and `--help` take to answer, against importing torch in the same run.

usage: python benchmarks/check_latency.py
"""

import statistics
import subprocess
import sys
import time

ROUNDS = 7
PEER = "import torch"
COMMANDS = {
    "tune.check space=lr.yaml": ["-m", "tune.check", "space=lr.yaml"],
    "tune.check --help": ["-m", "tune.check", "--help"],
    "tune.convert --help": ["-m", "tune.convert", "--help"],
    PEER: ["-c", PEER],
}


def seconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    # The commands take turns, so that a busy spell slows them all alike.
    rounds = [{name: seconds(arguments) for name, arguments in COMMANDS.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in COMMANDS}
    print(f"{f'median of {ROUNDS} runs':<26} seconds  against {PEER}")
    for name, median in medians.items():
        print(f"{name:<26} {median:7.2f}  {median / medians[PEER]:.2f}")


if __name__ == "__main__":
    main()
