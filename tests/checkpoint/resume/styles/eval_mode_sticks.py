"""Resumes. It never calls `train()`, so dropout is on only in an attempt's first epoch."""

import torch
from common import batches, error, net
from torch import nn


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x.sin()).backward()
            optimizer.step()
        trial.report({"score": error(model, params)})
