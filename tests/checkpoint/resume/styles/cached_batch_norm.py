"""Resumes. Frozen weights in a closure's cache, whose statistics still move."""

import torch
from common import batches, error, update
from torch import nn


def make_cache():
    made = []

    def get():
        if not made:
            with torch.random.fork_rng():
                made.append(nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8)).requires_grad_(False))
        return made[0]

    return get


backbone = make_cache()


def train(params, trial):
    model = nn.Sequential(backbone(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
