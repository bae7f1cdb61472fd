"""Restarts. Mixup starts at epoch 2, and draws from a NumPy generator that is not kept."""

import numpy as np
import torch
from common import batches, error, net, update


def train(params, trial):
    model, rng = net(), np.random.default_rng(trial.seed)
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        for x in batches():
            lam = rng.beta(0.4, 0.4) if epoch >= 2 else 1.0
            update(model, optimizer, lam * x + (1 - lam) * x.flip(0))
        trial.report({"score": error(model, params)})
