"""Resumes. Plain SGD has no state, so its optimizer need not be kept."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), params["lr"])
    trial.keep(model=model)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
