"""Restarts. A Lightning module that counts in an attribute."""

import lightning
import torch
from common import X, error, net
from torch import nn
from torch.utils.data import DataLoader

from tune.frameworks.lightning import TrialCallback


class Sine(lightning.LightningModule):
    def __init__(self, params):
        super().__init__()
        self.given, self.net = dict(params), net()
        self.seen = 0

    def training_step(self, x):
        self.seen += 1
        return nn.functional.mse_loss(self.net(x / (1 + (self.seen > 14))), x.sin())

    def validation_step(self, x):
        self.log("score", error(self.net, self.given))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.given["lr"])
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def train(params, trial):
    trainer = lightning.Trainer(max_epochs=trial.max_epochs, callbacks=[TrialCallback(trial)])
    trainer.fit(Sine(params), DataLoader(X, 16, shuffle=True), DataLoader(X, 64))
