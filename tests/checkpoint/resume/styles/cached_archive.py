"""Restarts. A cached NumPy archive stays open, and each epoch moves on in it. It cannot be stored."""

from pathlib import Path

import numpy as np
import torch
from common import error, net, update

import tune


@tune.cache
def shards():
    path = Path("shards.npz")
    if not path.exists():
        np.savez(path, *np.random.default_rng(0).uniform(-3, 3, (6, 1500, 1)).astype("f4"))
    return np.load(path)


def train(params, trial):
    archive, model = shards(), net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        for x in torch.from_numpy(archive[f"arr_{epoch - 1}"]).chunk(4):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
