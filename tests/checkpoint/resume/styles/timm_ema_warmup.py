"""Restarts. A kept EMA module whose counter, a plain attribute, matters only after its warm-up."""

from copy import deepcopy

import torch
from common import batches, error, net, update


class ModelEma(torch.nn.Module):
    def __init__(self, model, decay=0.9, update_after_step=13):
        super().__init__()
        self.module = deepcopy(model).eval()
        self.decay, self.update_after_step, self.updates = decay, update_after_step, 0

    @torch.no_grad()
    def update(self, model):
        self.updates += 1
        decay = self.decay if self.updates > self.update_after_step else 0.0
        for mine, theirs in zip(self.module.parameters(), model.parameters(), strict=True):
            mine.lerp_(theirs, 1 - decay)


def train(params, trial):
    model = net()
    ema = ModelEma(model)
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"])
    trial.keep(model=model, ema=ema, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
            ema.update(model)
        trial.report({"score": error(ema.module, params)})
