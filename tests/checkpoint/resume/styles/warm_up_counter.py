"""Restarts. A step counter in a local variable sets the rate."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    step = 0
    for _ in trial.epochs():
        for x in batches():
            step += 1
            optimizer.param_groups[0]["lr"] = params["lr"] * min(1, step / 12)
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
