"""Resumes. The hyperparameters are gathered with locals()."""

import torch
from common import batches, error, net, update


def train(params, trial):
    lr, handicap = params["lr"], params["handicap"]
    hparams = locals()
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), hparams["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, hparams)})
