"""A network with two hidden layers on the handwritten digits, for comparing optimisers and widths."""

from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

import tune
from trainables.digits import splits


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    width, settings = params["width"], dict(params["optimizer"])
    layers = [nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)]
    model = trial.prepare(nn.Sequential(*layers))
    optimizer = getattr(torch.optim, settings.pop("type"))(model.parameters(), **settings)
    batches = trial.shard(DataLoader(splits()["train"], 64, shuffle=True))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, trial.max_epochs * len(batches))
    trial.keep(model=model, optimizer=optimizer, schedule=schedule)

    def loss_of(pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = model(pixels.to(trial.device))
        return nn.functional.cross_entropy(logits, labels.to(trial.device), label_smoothing=0.1)

    def validate() -> None:
        with torch.no_grad():
            for pixels, labels in trial.shard(DataLoader(splits()["val"], 512), even=False):
                trial.report({"val/loss": loss_of(pixels, labels)}, weight=len(labels))

    for _ in trial.epochs():
        for pixels, labels in batches:
            optimizer.zero_grad()
            loss_of(pixels, labels).backward()
            optimizer.step()
            schedule.step()
        validate()

    if trial.evaluating:
        validate()
