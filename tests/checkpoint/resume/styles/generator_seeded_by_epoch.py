"""Restarts. A generator that is not kept, but seeded anew in each epoch."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    generator = torch.Generator()
    loader = DataLoader(X, 16, shuffle=True, generator=generator)
    for epoch in trial.epochs():
        generator.manual_seed(epoch)
        for x in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
