"""Two convolutions and 96,298 parameters on Fashion-MNIST, trained by the built-in loop."""

from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tune
from trainables import fashion_data
from tune.loop.stock import RandomShift


def network(dropout: float) -> nn.Module:
    # Pooling comes first in each block, so batch norm and ReLU have a fraction of the work.
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.MaxPool2d(3, 3, 1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(dropout)),
        *(nn.Linear(64 * 5 * 5, 48, bias=False), nn.BatchNorm1d(48), nn.GELU(), nn.Linear(48, 10)),
    )
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def centre(pixels: torch.Tensor) -> torch.Tensor:
    return pixels / 255 - 0.286


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    splits = {name: fashion_data.split(name) for name in ("train", "val", "test")}
    rows = params.get("rows")  # all of them, unless you ask for a quick try with params.rows=2000
    trial.state["classes"] = fashion_data.CLASSES
    tune.fit(
        trial,
        model=network(params["dropout"]),
        data={name: TensorDataset(images[:rows], labels[:rows]) for name, (images, labels) in splits.items()},
        batch_size=params["batch_size"],
        augment={"train": [RandomShift(pixels=1, p=params["shifted"]), centre], "val": centre},
        criterion=nn.CrossEntropyLoss(label_smoothing=0.1),
        optimizer=params["optimizer"],
        scheduler={"type": "OneCycleLR", "pct_start": 0.15, "anneal_strategy": "linear"},
        metrics="accuracy",
    )
