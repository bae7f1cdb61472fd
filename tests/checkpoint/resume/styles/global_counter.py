"""Restarts. A counter in the module, which the next trial would go on with."""

import torch
from common import batches, error, net, update

steps = 0


def advance(optimizer, params):
    global steps
    steps += 1
    optimizer.param_groups[0]["lr"] = params["lr"] / steps**0.5


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            advance(optimizer, params)
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
