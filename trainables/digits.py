"""A hand-written loop on scikit-learn's 1,797 handwritten digits. Copy it and make it yours."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

import tune


@tune.cache  # computed once, and not once in each trial
def splits() -> dict[str, Dataset]:
    pixels, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor((pixels - 5) / 8, dtype=torch.float32), torch.tensor(labels))
    parts = random_split(digits, [0.6, 0.2, 0.2], generator=torch.Generator().manual_seed(0))
    return dict(zip(["train", "val", "test"], parts, strict=True))


def network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    model = trial.prepare(network(params["width"]))
    optimizer = torch.optim.SGD(model.parameters(), lr=params["lr"], momentum=params["momentum"])
    trial.keep(model=model, optimizer=optimizer)
    batches = trial.shard(DataLoader(splits()["train"], params["batch_size"], shuffle=True))

    for _ in trial.epochs():
        model.train()
        for pixels, labels in batches:
            logits = model(pixels.to(trial.device))
            loss = nn.functional.cross_entropy(logits, labels.to(trial.device), label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            trial.report({"train/loss": loss}, weight=len(labels))
        score(model, "val", trial)

    if trial.evaluating:  # only under tune.evaluate, so the search never sees the test set
        score(model, "val", trial)
        score(model, "test", trial)


@torch.no_grad()
def score(model: nn.Module, split: str, trial: tune.Trial) -> None:
    model.eval()
    for pixels, labels in trial.shard(DataLoader(splits()[split], 512), even=False):
        correct = model(pixels.to(trial.device)).argmax(1).cpu() == labels
        trial.report({f"{split}/accuracy": correct.double().mean()}, weight=len(labels))
