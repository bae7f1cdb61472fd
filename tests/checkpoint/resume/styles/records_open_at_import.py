"""Resumes. The import opens a file of records, and set-up reads on from the end of its header."""

from pathlib import Path

import numpy as np
import torch
from common import error, net, update

ROWS = 4096  # more than the reader's buffer holds
PATH = Path("records.bin")
if not PATH.exists():
    PATH.write_bytes(ROWS.to_bytes(4, "little") + np.linspace(-3, 3, 4 * ROWS, dtype="f4").tobytes())

records = PATH.open("rb")
count = int.from_bytes(records.read(4), "little")


def train(params, trial):
    rows = torch.tensor(np.frombuffer(records.read(4 * count), "f4"))[:, None]
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in rows[torch.randperm(len(rows))[:64]].split(16):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
