"""Restarts. Shadow weights in a local dict, which only the metric sees."""

import torch
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    shadow, scored = {name: p.detach().clone() for name, p in model.named_parameters()}, net()
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
            for name, p in model.named_parameters():
                shadow[name].lerp_(p.detach(), 0.2)
        scored.load_state_dict(shadow)
        trial.report({"score": error(scored, params)})
