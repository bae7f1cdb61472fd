"""Restarts. A change in one epoch that the checkpoint does not hold."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    model[0].requires_grad_(False)
    for epoch in trial.epochs():
        if epoch == 2:
            model[0].requires_grad_(True)
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
