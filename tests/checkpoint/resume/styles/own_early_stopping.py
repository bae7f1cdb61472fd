"""Restarts. Patience in local variables."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    best, bad = float("inf"), 0
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        value = error(model, params)
        if value < best - 10:
            best, bad = value, 0
        else:
            bad += 1
        trial.report({"score": error(model, params)})
        if bad == 4:
            break
