"""Resumes. A one-element column of a table."""

import torch
from common import batches, error, net, update


def train(params, trial):
    scale = torch.ones(1, 3)[:, 0]
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x * scale)
        trial.report({"score": error(model, params)})
