"""Resumes. A cached model that is fine-tuned."""

from functools import cache

import torch
from common import batches, error, update
from torch import nn


@cache
def backbone():
    return nn.Sequential(nn.Linear(1, 8), nn.Tanh())


def train(params, trial):
    model = nn.Sequential(backbone(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
