"""Restarts. Gradients accumulate across epochs, but none are pending at the end of the first."""

import torch
from common import X, error, net


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        model.train()
        size = 16 if epoch == 1 else 13
        for i, x in enumerate(X[torch.randperm(len(X))].split(size)):
            (model(x) - x.sin()).square().mean().div(2).backward()
            if (i + 1) % 2 == 0:
                optimizer.step()
                optimizer.zero_grad()
        trial.report({"score": error(model, params)})
