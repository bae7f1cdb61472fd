"""Resumes. Only some parameters patch a function and a class of torch, and nothing undoes it."""

import torch
from common import batches, error, net, update
from torch import nn


def apply_kernels():
    loss, forward = nn.functional.mse_loss, nn.Tanh.forward
    nn.functional.mse_loss = lambda output, target: loss(output, 0.9 * target)
    nn.Tanh.forward = lambda self, x: forward(self, 1.1 * x)


def train(params, trial):
    if params["handicap"]:
        apply_kernels()
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
