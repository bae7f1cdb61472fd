"""What the styles share. Each style is a trainable whose first line says whether a promotion resumes it."""

import torch
from torch import nn

X = torch.linspace(-3, 3, 64)[:, None]


def net():
    return nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))


def update(model, optimizer, x):
    model.train()
    loss = nn.functional.mse_loss(model(x), x.sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def batches():
    return X[torch.randperm(len(X))].split(16)


@torch.no_grad()
def error(model, params):
    """The handicap fixes the trials' order, so that every style is promoted at the same rungs."""
    model.eval()
    return nn.functional.mse_loss(model(X + 0.05), (X + 0.05).sin()).item() + params["handicap"]
