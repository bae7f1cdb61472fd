"""Accuracy against seconds: the epochs that it takes to match the front of Optuna's best sampler.

python -m benchmarks.front_quality FOLDER [SEEDS]

FOLDER holds tables that have `seconds`, such as LCBench's. Optuna cannot prune with several objectives, so
each of its trials trains to the end. Ours are whole sweeps, with the epochs that finish their fronts.
"""

import sys
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import torch

from benchmarks.tables import (
    WORKERS,
    Rows,
    Task,
    as_text,
    credits,
    mean_with_interval,
    tasks_in,
    with_interval,
)
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.protocol.job import Job

PEER_TRIALS, OUR_TRIALS, TARGET = 60, (50, 100, 200, 300), 0.5
PEERS: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "TPE": optuna.samplers.TPESampler,
    "GP": optuna.samplers.GPSampler,
    # Its default population, 50, would leave it at random for most of this budget.
    "NSGA-II": partial(optuna.samplers.NSGAIISampler, population_size=12),
}


def hypervolume(task: Task, accuracy: np.ndarray, seconds: np.ndarray) -> float:
    """As a share of that of the whole table, both measured from the table's worst values."""
    all_accuracy, all_seconds = task.arrays["curves"].max(axis=1), task.arrays["seconds"]

    def area(heights: np.ndarray, places: np.ndarray) -> float:
        order = np.argsort(places)
        steps = np.maximum.accumulate(np.maximum(heights[order] - all_accuracy.min(), 0))
        return float(steps @ np.diff(places[order], append=all_seconds.max()))

    return area(accuracy, seconds) / area(all_accuracy, all_seconds)


def run_peer(name: str, task: Task, seed: int) -> tuple[float, float]:
    """The epochs that it trained, and its hypervolume."""
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows, accuracy, seconds = Rows(task), task.arrays["curves"].max(axis=1), task.arrays["seconds"]
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(directions=["maximize", "minimize"], sampler=PEERS[name](seed=seed))
        running: deque[tuple[optuna.Trial, int]] = deque()
        for number in range(PEER_TRIALS):
            if len(running) == WORKERS:
                ended, row = running.popleft()
                study.tell(ended, [accuracy[row], seconds[row]])
            trial = study.ask()
            running.append((trial, rows.of(number, {n: trial.suggest_float(n, 0, 1) for n in task.names})))
    taken = [*rows.taken.values()]
    return PEER_TRIALS * task.epochs, hypervolume(task, accuracy[taken], seconds[taken])


def run_ours(trials: int, task: Task, seed: int) -> tuple[float, float]:
    rows, curves, seconds = Rows(task), task.arrays["curves"], task.arrays["seconds"]

    def curve(job: Job, epoch: int) -> dict[str, float]:
        row = rows.of(job.trial.number, job.trial.params)
        return {"accuracy": float(curves[row, epoch - 1]), "seconds": float(seconds[row])}

    space = task.space(objectives={"accuracy": "max", "seconds": "min"}, trials=trials, seed=seed)
    controller = controller_in_memory(space)
    SimulatedBackend(curve, WORKERS).run_all(controller)
    state = controller.record.state
    front = np.array([[*trial.scores.values()] for trial in state.front])
    return sum(trial.epoch for trial in state.trials), hypervolume(task, *front.T)


def share_of_epochs(ours: np.ndarray, peer: np.ndarray) -> float:
    """Of mean epochs and hypervolumes, ours by size of sweep. If the largest falls short, the share is 1."""
    gaps = np.minimum.accumulate(1 - ours[:, 1])
    needed = np.interp(-np.log(1 - peer[1]), -np.log(gaps), np.log(ours[:, 0]), right=np.log(peer[0]))
    return float(np.exp(needed) / peer[0])


def main(folder: str, seeds: str = "2") -> None:
    tasks = [task for task in tasks_in(Path(folder)) if "seconds" in task.arrays]
    runs = {f"Optuna, {name}, {PEER_TRIALS} trials": partial(run_peer, name) for name in PEERS}
    runs |= {f"Here, {trials} trials": partial(run_ours, trials) for trials in OUR_TRIALS}
    pairs = [(task, seed) for task in tasks for seed in range(int(seeds))]
    print("| Method | Epochs | Hypervolume |\n|---|---|---|")
    means = []
    with ProcessPoolExecutor() as pool:
        for name, run in runs.items():
            results = np.array([*pool.map(run, *zip(*pairs, strict=True))])
            means.append(results.reshape(len(tasks), -1, 2).mean(axis=1))
            epochs, volumes = means[-1].T
            print(
                f"| {name} | {epochs.mean():,.0f} | {as_text(mean_with_interval(volumes), 3)} |", flush=True
            )
    peer, ours = max(means[: len(PEERS)], key=lambda table: table[:, 1].mean()), np.array(means[len(PEERS) :])
    share = with_interval(
        lambda picks: share_of_epochs(ours[:, picks].mean(1), peer[picks].mean(0)), len(tasks)
    )
    print(
        f"\nShare of the best peer's epochs that matches its hypervolume: {as_text(share)}. Target: {TARGET}"
    )
    print(*credits(tasks), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
