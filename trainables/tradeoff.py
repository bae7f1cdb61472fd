"""Accuracy against size on Fashion-MNIST. Each trial reports both, and the sweep finds the front."""

from typing import Any

from torch import nn
from torch.utils.data import TensorDataset

import tune
from trainables import fashion_data
from trainables.fashion import centre


def network(channels: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, channels, 4, stride=2, padding=1), nn.BatchNorm2d(channels), nn.ReLU()),
        *(nn.Conv2d(channels, channels, 3, padding=1), nn.MaxPool2d(3, 3, 1), nn.BatchNorm2d(channels)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(channels * 5 * 5, hidden), nn.ReLU(), nn.Linear(hidden, 10)),
    )


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    model = network(params["channels"], params["hidden"])
    # Reported before the loop, an objective counts for every epoch.
    trial.report({"size_kb": sum(weight.nbytes for weight in model.parameters()) / 1000})
    splits = {name: fashion_data.split(name) for name in ("train", "val", "test")}
    rows = params.get("rows")  # all of them, unless you ask for a quick try with params.rows=2000
    tune.fit(
        trial,
        model=model,
        data={name: TensorDataset(images[:rows], labels[:rows]) for name, (images, labels) in splits.items()},
        batch_size=128,
        augment={"train": centre, "val": centre},
        criterion=nn.CrossEntropyLoss(),
        optimizer={"type": "AdamW", "lr": params["lr"]},
        scheduler={"type": "OneCycleLR", "pct_start": 0.1},
        metrics="accuracy",
    )
