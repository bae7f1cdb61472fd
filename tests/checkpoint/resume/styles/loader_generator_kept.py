"""Resumes. The same generator, kept."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    generator = torch.Generator().manual_seed(0)
    trial.keep(generator=generator)
    loader = DataLoader(X, 16, shuffle=True, generator=generator)
    for _ in trial.epochs():
        for x in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
