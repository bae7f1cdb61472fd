"""Restarts. A counter that has no effect until long after the epoch that is compared."""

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
            if step == 14:
                optimizer.param_groups[0]["lr"] /= 10
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
