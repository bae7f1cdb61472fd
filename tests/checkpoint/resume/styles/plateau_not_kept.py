"""Restarts. A scheduler that leaves no mark on its optimizer, and acts late."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2, threshold=0.9)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        plateau.step(error(model, params))
        trial.report({"score": error(model, params)})
