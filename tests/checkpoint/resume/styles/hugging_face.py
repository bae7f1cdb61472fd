"""Resumes. The Hugging Face Trainer."""

from common import X, net
from torch import nn
from transformers import Trainer, TrainingArguments

from tune.frameworks.transformers import TrialCallback


class Sine(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net()

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.net(x), labels)}


def train(params, trial):
    rows = [{"x": x, "labels": x.sin()} for x in X]
    args = TrainingArguments(trial.folder, learning_rate=params["lr"], num_train_epochs=trial.max_epochs)
    report = trial.report
    trial.report = lambda values: report({"score": values["eval_loss"] + params["handicap"]})
    Trainer(Sine(), args, train_dataset=rows, eval_dataset=rows, callbacks=[TrialCallback(trial)]).train()
