"""Restarts. Loading parts a wrapper's groups from its optimizer's, so a late cut of the rate is lost."""

import torch
from common import batches, error, net, update


class Clipped:
    def __init__(self, inner):
        self.inner, self.param_groups = inner, inner.param_groups

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)

    def zero_grad(self):
        self.inner.zero_grad()

    def step(self):
        for group in self.param_groups:
            torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
        self.inner.step()


def train(params, trial):
    model = net()
    optimizer = Clipped(torch.optim.SGD(model.parameters(), params["lr"], momentum=0.9))
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        for group in optimizer.param_groups:
            group["lr"] = params["lr"] * (0.1 if epoch >= 4 else 1)
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
