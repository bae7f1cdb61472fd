"""Restarts. An endless iterator that runs across epochs."""

import itertools

import torch
from common import X, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    stream = itertools.cycle(X.split(12))
    for _ in trial.epochs():
        for x in itertools.islice(stream, 4):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
