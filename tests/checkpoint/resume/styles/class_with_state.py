"""Restarts. pytorch-template's Trainer class, with a history that is only written to a file."""

import json
from collections import defaultdict

import torch
from common import batches, error, net, update


class Trainer:
    def __init__(self, params, trial):
        self.params, self.trial, self.model = params, trial, net()
        self.optimizer = torch.optim.Adam(self.model.parameters(), params["lr"])
        self.scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(self.optimizer, patience=0)
        self.history = defaultdict(list)
        trial.keep(model=self.model, optimizer=self.optimizer, scheduler=self.scheduler)

    def train_epoch(self):
        return sum(update(self.model, self.optimizer, x) for x in batches()) / 4

    def fit(self):
        for _ in self.trial.epochs():
            self.history["loss"].append(self.train_epoch())
            score = error(self.model, self.params)
            self.scheduler.step(score)
            self.trial.report({"score": score})
        (self.trial.folder / "history.json").write_text(json.dumps(self.history))


def train(params, trial):
    Trainer(params, trial).fit()
