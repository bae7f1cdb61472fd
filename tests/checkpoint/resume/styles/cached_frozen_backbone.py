"""Resumes. A cached model that draws random numbers as it is made, and gets a new head."""

import torch
from common import batches, error, update
from torch import nn

import tune


@tune.cache
def backbone():
    return nn.Sequential(nn.Linear(1, 8), nn.Tanh())


def train(params, trial):
    model = backbone()
    model.requires_grad_(False).append(nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model[-1].parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
