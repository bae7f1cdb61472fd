"""Times one sweep here and on three peers, one after another. Takes 10 to 20 minutes on two cores.

python -m benchmarks.sweep_speed [here] [recipe] [reused] [optuna]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.sweeps import AT_ONCE, EPOCHS, FACTOR, LOG_SCALE, RANGES, TRIALS

TARGET = 4
WAYS = {
    "here": ("This project, with checkpoints and MLflow", ["tune.sweep", "space=space.json"]),
    "recipe": ("Ray's recipe: a TorchTrainer for each trial", ["benchmarks.sweeps.on_tune", "recipe"]),
    "reused": ("Ray Tune, reused actors, stock MLflow callback", ["benchmarks.sweeps.on_tune", "reused"]),
    "optuna": ("Optuna in plain processes", ["benchmarks.sweeps.on_optuna"]),
}
SPACE = {
    "trainable": "benchmarks.sweeps.workload",
    "metric": "accuracy",
    "mode": "max",
    "trials": TRIALS,
    "epochs": EPOCHS,
    "asha": {"grace": 1, "factor": FACTOR},
    "concurrency": AT_ONCE,
    "resources": {"gpus": 0},
    "params": {name: {"loguniform" if name in LOG_SCALE else "uniform": RANGES[name]} for name in RANGES},
}


@dataclass
class Measurement:
    wall: float
    first_result: float
    epochs: int
    best: float
    peak_bytes: int


def measure(words: list[str], folder: Path) -> Measurement:
    (folder / "space.json").write_text(json.dumps(SPACE))
    epochs, output = folder / "epochs.txt", folder / "output.txt"
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"} | {
        "BENCHMARK_EPOCHS": str(epochs),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "RAY_ADDRESS": "local",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "OMP_NUM_THREADS": "1",
    }
    began, peak = time.time(), 0
    with output.open("w") as log:
        run = subprocess.Popen(
            [sys.executable, "-m", *words], cwd=folder, env=environment, stdout=log, stderr=log
        )
    while run.poll() is None:
        peak = max(peak, memory(run.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(timeout=3)
    wall = time.time() - began
    if run.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{output.read_text()[-3000:]}")
    times, scores = zip(*(map(float, line.split()) for line in epochs.read_text().splitlines()), strict=True)
    return Measurement(wall, min(times) - began, len(scores), max(scores), peak)


def memory(pid: int) -> int:
    """Of a process and its descendants, with shared pages counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def main(ways: list[str]) -> None:
    print("| How | Wall | First result | Epochs | Best accuracy | Peak memory |\n|---|---|---|---|---|---|")
    walls = {}
    for way in ways:
        label, words = WAYS[way]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            got = measure(words, Path(folder))
        walls[way] = got.wall
        figures = f"{got.wall:.0f} s | {got.first_result:.0f} s | {got.epochs} | {got.best:.4f}"
        print(f"| {label} | {figures} | {got.peak_bytes / 1e9:.1f} GB |", flush=True)
    if "here" in walls and "recipe" in walls:
        print(f"\n{walls['recipe'] / walls['here']:.1f} times as fast as the recipe. The target is {TARGET}.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(WAYS))
