"""Resumes. A module's thread pool decodes at import, and again from epoch 4. Its import is not shared."""

from concurrent.futures import ThreadPoolExecutor

import torch
from common import X, batches, error, net, update

pool = ThreadPoolExecutor(1)


def decode(x):
    return x.half().float()


SPREAD = pool.submit(decode, X).result().std()


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        for x in pool.map(decode, batches(), timeout=10) if epoch >= 4 else batches():
            update(model, optimizer, x / SPREAD)
        trial.report({"score": error(model, params)})
