"""A small classifier to start from. Put your own data, model and loop in its place."""

from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import tune


@tune.cache  # computed once, and not once in each trial
def spirals(seed: int) -> Dataset:
    generator = torch.Generator().manual_seed(seed)
    labels, radius = torch.arange(900) % 3, torch.rand(900, generator=generator)
    angle = 2.1 * labels + 7 * radius + 0.3 * torch.randn(900, generator=generator)
    return TensorDataset(3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels)


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    width = params["width"]
    layers = nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3)
    model = trial.prepare(nn.Sequential(*layers))  # to the device, and DDP with several workers
    optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
    trial.keep(model=model, optimizer=optimizer)  # saved every epoch, and loaded here on a resume

    for _ in trial.epochs():  # ends early when the trial is stopped
        model.train()
        for points, labels in trial.shard(DataLoader(spirals(0), params["batch_size"], shuffle=True)):
            loss = nn.functional.cross_entropy(model(points.to(trial.device)), labels.to(trial.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            trial.report({"train/loss": loss}, weight=len(labels))
        validate(model, trial)

    if trial.evaluating:  # under tune.evaluate. Score your test set here
        validate(model, trial)


@torch.no_grad()
def validate(model: nn.Module, trial: tune.Trial) -> None:
    model.eval()
    for points, labels in trial.shard(DataLoader(spirals(1), 300), even=False):
        correct = model(points.to(trial.device)).argmax(1).cpu() == labels
        trial.report({"val/accuracy": correct.double().mean()}, weight=len(labels))
