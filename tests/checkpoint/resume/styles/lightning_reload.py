"""Resumes. Lightning reloads a data module every third epoch, and its own resume shifts that count."""

import lightning
import torch
from common import X, error, net
from torch import nn
from torch.utils.data import DataLoader

from tune.frameworks.lightning import TrialCallback


class Stages(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(X if self.trainer.current_epoch >= 3 else X / 2, 16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(X, 64)


class Sine(lightning.LightningModule):
    def __init__(self, params):
        super().__init__()
        self.given, self.net = dict(params), net()

    def training_step(self, x):
        return nn.functional.mse_loss(self.net(x), x.sin())

    def validation_step(self, x):
        self.log("score", error(self.net, self.given))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.given["lr"])


def train(params, trial):
    trainer = lightning.Trainer(
        max_epochs=trial.max_epochs, reload_dataloaders_every_n_epochs=3, callbacks=[TrialCallback(trial)]
    )
    trainer.fit(Sine(params), datamodule=Stages())
