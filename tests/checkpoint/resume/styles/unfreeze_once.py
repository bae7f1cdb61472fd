"""Restarts. Fine-tuning: the backbone is unfrozen once, at the start of epoch 2."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        if epoch == 2:
            model[0].requires_grad_(True)
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
