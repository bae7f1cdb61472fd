"""Resumes. `tune.fit`, with an average and a schedule."""

from common import X, net
from torch import nn
from torch.utils.data import TensorDataset

import tune


def train(params, trial):
    def score(output, target):
        return nn.functional.mse_loss(output, target) + params["handicap"]

    data = TensorDataset(X, X.sin())
    report = trial.report
    trial.report = lambda values: report({"score": values["val/ema/score"]})
    tune.fit(
        trial,
        model=net,
        data={"train": data, "val": data},
        batch_size=16,
        criterion="MSELoss",
        optimizer={"type": "Adam", "lr": params["lr"]},
        scheduler="CosineAnnealingLR",
        metrics={"score": score},
        ema=0.8,
    )
