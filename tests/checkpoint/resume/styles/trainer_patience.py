"""Resumes. The Trainer's early stopping ends in epoch 5, by a count that its own resume resets."""

from common import X, net
from torch import nn
from transformers import EarlyStoppingCallback, Trainer, TrainingArguments

from tune.frameworks.transformers import TrialCallback


class Sine(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net()

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.net(x), labels)}


def train(params, trial):
    rows = [{"x": x, "labels": x.sin()} for x in X]
    args = TrainingArguments(
        trial.folder,
        learning_rate=params["lr"],
        num_train_epochs=trial.max_epochs,
        eval_strategy="epoch",
        save_strategy="epoch",
        metric_for_best_model="loss",
    )
    report = trial.report
    trial.report = lambda values: report({"score": values["eval_loss"] + params["handicap"]})
    callbacks = [EarlyStoppingCallback(4, early_stopping_threshold=10), TrialCallback(trial)]
    Trainer(Sine(), args, train_dataset=rows, eval_dataset=rows, callbacks=callbacks).train()
