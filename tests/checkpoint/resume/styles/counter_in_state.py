"""Resumes. The same counter, kept."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    trial.state["step"] = 0
    for _ in trial.epochs():
        for x in batches():
            trial.state["step"] += 1
            optimizer.param_groups[0]["lr"] = params["lr"] * min(1, trial.state["step"] / 12)
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
