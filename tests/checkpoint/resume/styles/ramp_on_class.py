"""Restarts. A class counts its calls to ramp up a consistency loss, as in Mean Teacher, from step 14."""

import torch
from common import batches, error, net


class Ramp:
    step = 0

    @classmethod
    def weight(cls):
        cls.step += 1
        return min(1.0, max(0.0, (cls.step - 14) / 4))


def train(params, trial):
    Ramp.step = 0
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        model.train()
        for x in batches():
            loss = (model(x) - x.sin()).square().mean()
            loss = loss + Ramp.weight() * (model(x) - model(x)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        trial.report({"score": error(model, params)})
