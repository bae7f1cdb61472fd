"""The recorded curves. Recording them again takes about four minutes for each task.

python -m benchmarks.search.curves [TASK ...]
"""

import itertools
import sys
from functools import cache
from pathlib import Path

import numpy as np

EPOCHS = 27
FOR_TUNING = ("digits-mlp", "fashion-inpainting", "next-character")
HELD_OUT = ("fashion-mlp", "digits-cnn", "masked-code")


def _path(task: str) -> Path:
    return Path(__file__).with_name("recorded") / f"{task}.npy"


@cache
def load(task: str) -> np.ndarray:
    """One axis for each parameter, and a last one for the epochs. Lower is better, and NaN has diverged."""
    return np.load(_path(task))


def record(name: str) -> None:
    import torch

    from benchmarks.search.tasks import TASKS

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    task = TASKS[name]
    table = np.full([*map(len, task.grid.values()), EPOCHS], np.nan, np.float32)
    for cell, values in zip(
        np.ndindex(table.shape[:-1]), itertools.product(*task.grid.values()), strict=True
    ):
        curve = list(task.train(**dict(zip(task.grid, values, strict=True))))
        table[cell][: len(curve)] = curve
    _path(name).parent.mkdir(exist_ok=True)
    np.save(_path(name), table)


if __name__ == "__main__":
    for name in sys.argv[1:] or FOR_TUNING + HELD_OUT:
        record(name)
