"""The same loops with nothing around them: `processes` in plain ones, `trainer` in one bare TorchTrainer."""

import multiprocessing
import random
import sys
from pathlib import Path

from benchmarks.sweeps import AT_ONCE, LOG_SCALE, RANGES


def train(seed: int, trials: int, epochs: int) -> None:
    from benchmarks.sweeps.workload import build, run_epoch

    rng = random.Random(seed)
    for _ in range(trials):
        model, optimizer = build({name: _draw(name, rng.random()) for name in RANGES})
        for _ in range(epochs):
            run_epoch(model, optimizer)


def _draw(name: str, u: float) -> float:
    low, high = RANGES[name]
    return low * (high / low) ** u if name in LOG_SCALE else low + (high - low) * u


def in_processes() -> None:
    workers = [multiprocessing.Process(target=train, args=[seed, 15, 3]) for seed in range(AT_ONCE)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def in_a_trainer() -> None:
    from tune.backends.ray.embedded import embedded

    with embedded(forking=False):
        from ray.train import RunConfig
        from ray.train.torch import TorchTrainer

        TorchTrainer(
            lambda: train(0, 1, 1), run_config=RunConfig(storage_path=str(Path("ray").absolute()))
        ).fit()


if __name__ == "__main__":
    {"processes": in_processes, "trainer": in_a_trainer}[sys.argv[1]]()
