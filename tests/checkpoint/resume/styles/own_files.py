"""Resumes. It carries a value from epoch to epoch in a file of its own."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    notes = trial.folder / "scale.txt"
    for _ in trial.epochs():
        scale = float(notes.read_text()) if notes.exists() else 1.0
        for x in batches():
            update(model, optimizer, x * scale)
        notes.write_text(str(scale * 0.9))
        trial.report({"score": error(model, params)})
