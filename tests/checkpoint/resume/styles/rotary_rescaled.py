"""Restarts. A long evaluation in every second epoch rescales a buffer that is not persistent, for good."""

import torch
from common import X, batches, error, update
from torch import nn


class Rotary(nn.Module):
    def __init__(self, length=64):
        super().__init__()
        self.length = length
        self.register_buffer("frequencies", 0.5 ** torch.arange(4.0), persistent=False)

    def forward(self, x):
        if len(x) > self.length:
            self.frequencies = self.frequencies * self.length / len(x)
            self.length = len(x)
        angles = x * self.frequencies
        return torch.cat([angles.sin(), angles.cos()], 1)


def train(params, trial):
    model = nn.Sequential(Rotary(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
        if epoch % 2 == 0:
            long = torch.cat([X, X + 6])
            with torch.no_grad():
                print("long:", nn.functional.mse_loss(model(long), long.sin()).item())
