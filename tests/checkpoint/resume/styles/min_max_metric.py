"""Restarts. A kept metric leaves its worst value out of its state, and that sets the rate from epoch 4."""

import torch
from common import batches, error, net, update
from torchmetrics import MeanMetric, MinMaxMetric


def train(params, trial):
    model, losses = net(), MinMaxMetric(MeanMetric())
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer, losses=losses)
    for epoch in trial.epochs():
        for x in batches():
            losses.update(update(model, optimizer, x))
        seen = losses.compute()
        losses._base_metric.reset()
        if epoch >= 4:
            optimizer.param_groups[0]["lr"] = params["lr"] * float(seen["raw"] / seen["max"])
        trial.report({"score": error(model, params)})
