"""A trial whose epochs only sleep, for `params["seconds"]`. It keeps a checkpoint.

It notes its template and the epoch as each begins, and begins none while the file `HOLD` exists.
"""

import os
import random
import time
from typing import Any

import torch

from benchmarks.sweeps.notes import HOLD, note


def train(params: dict[str, Any], trial: Any) -> None:
    model = torch.nn.Linear(1, 1)
    trial.keep(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=params["lr"]))
    for epoch in trial.epochs():
        while HOLD.exists():
            time.sleep(0.2)
        note(os.getppid(), epoch)
        time.sleep(params["seconds"])
        with torch.no_grad():
            model.bias.add_(1)  # an epoch that changes no weight is not judged
        trial.report({"accuracy": random.Random(trial.number).random() - 1 / epoch})
