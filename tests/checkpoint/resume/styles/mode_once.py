"""Restarts. A layer is put in eval mode once, in epoch 2, as QAT freezes batch norm."""

import torch
from common import batches, error, net


def train(params, trial):
    model, judge = net(), net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        if epoch == 2:
            model[2].eval()
        for x in batches():
            optimizer.zero_grad()
            (model(x) - x.sin()).square().mean().backward()
            optimizer.step()
        judge.load_state_dict(model.state_dict())
        trial.report({"score": error(judge, params)})
