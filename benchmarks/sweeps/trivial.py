"""A trial that trains nothing, but keeps a checkpoint. It notes its template's memory in place of a score."""

import os
import random
from typing import Any

import psutil
import torch

from benchmarks.sweeps.notes import note


def train(params: dict[str, Any], trial: Any) -> None:
    model = torch.nn.Linear(1, 1)
    trial.keep(model=model, optimizer=torch.optim.SGD(model.parameters(), **params))
    for _ in trial.epochs():
        trial.report({"accuracy": random.Random(trial.number).random()})
        note(psutil.Process(os.getppid()).memory_info().rss)
