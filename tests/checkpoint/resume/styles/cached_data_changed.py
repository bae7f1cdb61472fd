"""Resumes. Cached data that set-up scales in place."""

import torch
from common import X, error, net, update

import tune


@tune.cache
def data():
    return X.clone()


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    rows = data()
    rows *= 0.8
    for _ in trial.epochs():
        for x in rows.split(16):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
