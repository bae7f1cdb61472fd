"""Resumes. Set-up rescales a column of a cached DataFrame in place."""

import pandas as pd
import torch
from common import X, error, net, update

import tune


@tune.cache
def table():
    return pd.DataFrame({"x": X[:, 0].numpy()})


def train(params, trial):
    df = table()
    df["x"] = df["x"] / 1.1
    data, model = torch.tensor(df.to_numpy()), net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in data.split(16):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
