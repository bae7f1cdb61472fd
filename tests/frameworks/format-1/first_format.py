"""The trainables of the checkpoints beside this file. Commit ce0ef26 wrote those, at epoch 2 of 5."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, Trainer, TrainingArguments

from tune.frameworks import lightning, transformers

X = torch.linspace(-3, 3, 32)[:, None]


class Sine(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.steps = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Dropout(0.1), nn.Linear(4, 1)), 0

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.net(x), labels)}

    def training_step(self, x):
        self.steps += 1
        return self(x, x.sin())["loss"] * self.steps

    def validation_step(self, x):
        self.log("eval_loss", self(x, x.sin())["loss"])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["steps"] = self.steps

    def on_load_checkpoint(self, checkpoint):
        self.steps = checkpoint["steps"]


def with_lightning(params, trial, **options):
    callbacks = [lightning.TrialCallback(trial), L.pytorch.callbacks.EarlyStopping("eval_loss", 9, 3)]
    trainer = L.Trainer(max_epochs=9, callbacks=callbacks, **options, **lightning.trainer_options(trial))
    trainer.fit(Sine(), DataLoader(X[::2], 4, shuffle=True), DataLoader(X[1::2], 16))


def with_lightning_by_steps(params, trial):
    with_lightning(params, trial, val_check_interval=3, check_val_every_n_epoch=None)


def with_trainer(params, trial):
    rows = [{"x": x, "labels": x.sin()} for x in X]
    steps = {"max_steps": 15, "eval_strategy": "steps", "eval_steps": 3, "save_steps": 3}
    args = TrainingArguments(trial.folder, learning_rate=0.02, load_best_model_at_end=True, **steps)
    callbacks = [transformers.TrialCallback(trial), EarlyStoppingCallback(3, 9)]
    Trainer(Sine(), args, train_dataset=rows[::2], eval_dataset=rows[1::2], callbacks=callbacks).train()
