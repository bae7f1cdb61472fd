"""The training that every way runs: a 784-128-10 network on Fashion-MNIST, on one thread."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

import tune
from benchmarks.sweeps import RANGES
from benchmarks.sweeps.notes import note
from trainables.fashion_data import split

BATCH = 128


@tune.cache
def rows(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = split(name)
    return images.flatten(1) / 255, labels


def build(params: Mapping[str, Any]) -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    return model, torch.optim.SGD(model.parameters(), **{name: params[name] for name in RANGES})


def run_epoch(model: nn.Module, optimizer: torch.optim.Optimizer) -> float:
    """Returns the validation accuracy, and notes it."""
    pixels, labels = rows("train")
    began = time.thread_time()
    for batch in torch.randperm(len(labels)).split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pixels[batch]), labels[batch]).backward()
        optimizer.step()
    pixels, labels = rows("val")
    with torch.no_grad():
        accuracy = (model(pixels).argmax(1) == labels).float().mean().item()
    note(accuracy, time.thread_time() - began)
    return accuracy


def train(params: dict[str, Any], trial: Any) -> None:
    model, optimizer = build(params)
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        trial.report({"accuracy": run_epoch(model, optimizer)})
