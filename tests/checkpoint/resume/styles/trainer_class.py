"""Restarts. A class whose method counts steps, and acts on them late."""

import torch
from common import batches, error, net, update


class Runner:
    def __init__(self, params, trial):
        self.params, self.trial, self.steps, self.model = params, trial, 0, net()
        self.optimizer = torch.optim.Adam(self.model.parameters(), params["lr"])
        trial.keep(model=self.model, optimizer=self.optimizer)

    def train_epoch(self):
        for x in batches():
            self.steps += 1
            update(self.model, self.optimizer, x if self.steps < 15 else x / 2)

    def fit(self):
        for _ in self.trial.epochs():
            self.train_epoch()
            self.trial.report({"score": error(self.model, self.params)})


def train(params, trial):
    Runner(params, trial).fit()
