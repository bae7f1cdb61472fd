"""The same loops with nothing around them: `processes` in plain ones, `trainer` in one bare TorchTrainer."""

import multiprocessing
import sys
from pathlib import Path

from benchmarks.sweeps import AT_ONCE

PARAMS = {"lr": 0.05, "momentum": 0.8, "weight_decay": 1e-4}


def train(epochs: int) -> None:
    from benchmarks.sweeps.workload import build, run_epoch

    model, optimizer = build(PARAMS)
    for _ in range(epochs):
        run_epoch(model, optimizer)


def in_processes() -> None:
    workers = [multiprocessing.Process(target=train, args=[40]) for _ in range(AT_ONCE)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def in_a_trainer() -> None:
    from tune.cluster.connection import embedded

    with embedded(forking=False):
        from ray.train import RunConfig
        from ray.train.torch import TorchTrainer

        TorchTrainer(lambda: train(1), run_config=RunConfig(storage_path=str(Path("ray").absolute()))).fit()


if __name__ == "__main__":
    {"processes": in_processes, "trainer": in_a_trainer}[sys.argv[1]]()
