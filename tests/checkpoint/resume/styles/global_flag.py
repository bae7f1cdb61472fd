"""Resumes. A module's argparse flag that only some parameters switch on."""

from argparse import Namespace

import torch
from common import batches, error, net, update

args = Namespace(augment=False)


def train(params, trial):
    if params["lr"] > 0.025:
        args.augment = True
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x + 0.3 if args.augment else x)
        trial.report({"score": error(model, params)})
