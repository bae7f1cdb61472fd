"""Six small tasks, each a grid of 864 configurations. Three serve to choose settings, three to report."""

import argparse
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy, mse_loss

from benchmarks.search.curves import EPOCHS
from trainables.fashion_data import split

Rows = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Task:
    data: Callable[[], tuple[Rows, Rows]]
    build: Callable[..., tuple[nn.Module, torch.optim.Optimizer]]
    grid: dict[str, Any]
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy
    # What is validated, where that is not the loss. Lower is better.
    error: Callable[[Tensor, Tensor], Tensor] | None = None
    cosine: bool = False

    def train(self, batch: int = 64, **params: Any) -> Iterator[float]:
        (inputs, targets), (val_inputs, val_targets) = self.data()
        torch.manual_seed(0)
        model, optimizer = self.build(**params)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS) if self.cosine else None
        for _ in range(EPOCHS):
            model.train()
            for rows in torch.randperm(len(inputs))[:1536].split(batch):
                optimizer.zero_grad()
                self.loss(model(inputs[rows]), targets[rows]).backward()
                optimizer.step()
            if schedule:
                schedule.step()
            with torch.no_grad():
                outputs = model.eval()(val_inputs)
            if not self.loss(outputs, val_targets).isfinite():
                return
            yield (self.error or self.loss)(outputs, val_targets).item()


def _divide(inputs: Tensor, targets: Tensor, validation: int) -> tuple[Rows, Rows]:
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
    val, train = order[:validation], order[validation:]
    return (inputs[train], targets[train]), (inputs[val], targets[val])


@cache
def digits() -> tuple[Rows, Rows]:
    pixels, labels = load_digits(return_X_y=True)
    return _divide(torch.tensor(pixels).float() / 16, torch.tensor(labels), 900)


@cache
def fashion(lower_half: bool = False) -> tuple[Rows, Rows]:
    images, labels = split("train")
    pixels = avg_pool2d(images[:10_000].view(-1, 1, 28, 28) / 255, 2).flatten(1)
    if lower_half:
        return _divide(pixels[:, :98], pixels[:, 98:], 1000)
    return _divide(pixels, labels[:10_000], 2000)


@cache
def characters(source_code: bool = False) -> tuple[Rows, Rows]:
    """Eight characters, and the one that follows them; in source code, the one in their middle."""
    text = " ".join((inspect.getsource(argparse) if source_code else "".join(topics.values())).split())
    windows = (torch.tensor(list(text[:40_000].encode("ascii", "ignore"))) - 32).unfold(0, 9, 1)
    hidden = 4 if source_code else 8
    return _divide(windows[:, torch.arange(9) != hidden], windows[:, hidden], 1000)


def _mlp(inputs: int, width: int, outputs: int, dropout: float = 0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, outputs))


def classifier(inputs: int, width: int, dropout: float = 0, **sgd: Any) -> Any:
    model = _mlp(inputs, width, 10, dropout)
    return model, torch.optim.SGD(model.parameters(), fused=True, **sgd)


def painter(width: int, beta1: float, **adam: Any) -> Any:
    model = _mlp(98, width, 98)
    return model, torch.optim.Adam(model.parameters(), betas=(beta1, 0.999), fused=True, **adam)


def speller(embedding: int, width: int, dropout: float = 0, beta1: float = 0.9, **adamw: Any) -> Any:
    model = nn.Sequential(nn.Embedding(96, embedding), nn.Flatten(), _mlp(8 * embedding, width, 96, dropout))
    return model, torch.optim.AdamW(model.parameters(), betas=(beta1, 0.999), fused=True, **adamw)


def convolver(channels: int, dropout: float, **adamw: Any) -> Any:
    features = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, channels, 4, 2), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*features, nn.Dropout(dropout), nn.Linear(9 * channels, 10))
    return model, torch.optim.AdamW(model.parameters(), fused=True, **adamw)


def _error_rate(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs.argmax(1) != labels).float().mean()


def _rates(low: float, high: float) -> list[float]:
    return np.geomspace(low, high, 8).tolist()


WIDTH, BATCH, DROPOUT, MOMENTUM = [16, 48, 128], [64, 128, 256], [0, 0.2, 0.5], [0.1, 0.5, 0.9, 0.98]
SGD = {"lr": _rates(1e-3, 3), "momentum": MOMENTUM, "weight_decay": [1e-6, 1e-4, 1e-2], "width": WIDTH}
ADAM = {"lr": _rates(1e-4, 0.3), "batch": BATCH}
DECAY, EMBEDDING = [1e-3, 1e-2, 0.1, 1], [4, 8, 16]

TASKS = {
    "digits-mlp": Task(digits, partial(classifier, 64), SGD | {"dropout": DROPOUT}),
    "fashion-inpainting": Task(
        partial(fashion, lower_half=True),
        painter,
        ADAM | {"beta1": MOMENTUM, "width": WIDTH, "weight_decay": [1e-8, 1e-6, 1e-4]},
        loss=mse_loss,
    ),
    "next-character": Task(
        characters,
        partial(speller, embedding=8),
        ADAM | {"weight_decay": DECAY, "width": WIDTH, "dropout": DROPOUT},
        cosine=True,
    ),
    "fashion-mlp": Task(fashion, partial(classifier, 196), SGD | {"batch": BATCH}, error=_error_rate),
    "digits-cnn": Task(
        digits,
        convolver,
        ADAM | {"weight_decay": DECAY, "channels": [4, 12, 32], "dropout": DROPOUT},
        cosine=True,
    ),
    "masked-code": Task(
        partial(characters, source_code=True),
        speller,
        ADAM | {"beta1": MOMENTUM, "width": WIDTH, "embedding": EMBEDDING},
    ),
}
