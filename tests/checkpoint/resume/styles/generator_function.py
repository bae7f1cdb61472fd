"""Restarts. A stream from a generator function."""

import itertools

import torch
from common import X, error, net, update


def rows():
    while True:
        yield from X.split(12)


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    stream = rows()
    for _ in trial.epochs():
        for x in itertools.islice(stream, 4):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
