"""Restarts. A second optimizer from epoch 2 on, which a resume never makes."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        if epoch == 2:
            late = torch.optim.SGD(model.parameters(), params["lr"], momentum=0.9)
        for x in batches():
            update(model, late if epoch >= 2 else optimizer, x)
        trial.report({"score": error(model, params)})
