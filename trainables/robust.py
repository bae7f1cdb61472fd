"""Adversarial training on Fashion-MNIST, scored on clean images and under a PGD attack."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.data import StackDataset

import tune
from trainables import fashion_data
from tune.loop.stock import PGD

EPSILON = 0.1


@tune.cache
def clothes(split: str, count: int) -> StackDataset:
    images, labels = (tensor[:count] for tensor in fashion_data.split(split))
    return StackDataset(image=images / 255, label=labels)  # type: ignore[arg-type]


def step(model: nn.Module, batch: dict[str, torch.Tensor], share: float) -> tuple[dict, torch.Tensor]:
    """`share` of the loss comes from attacked images. In validation, `fit` does the attacking."""
    images, labels = batch["image"], batch["label"]
    logits = model(images)
    clean = nn.functional.cross_entropy(logits, labels)
    if not model.training:
        return {"loss": clean}, logits
    # The attack's own backward passes must not go through DDP's wrapper, which waits for the weights'.
    attacked = PGD(EPSILON, steps=3, random_start=True)(getattr(model, "module", model), images, labels)
    adversarial = nn.functional.cross_entropy(model(attacked), labels)
    loss = (1 - share) * clean + share * adversarial
    return {"loss": loss, "clean_loss": clean, "adversarial_loss": adversarial}, logits


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    trial.state["classes"] = fashion_data.CLASSES
    sizes = {"train": params["images"], "val": 1000, "test": 1000}
    tune.fit(
        trial,
        model={"type": "MLP", "width": params["width"]},
        data={split: clothes(split, count) for split, count in sizes.items()},
        step=partial(step, share=params["adversarial_share"]),
        optimizer={"type": "AdamW", "lr": params["lr"]},
        scheduler={"type": "CosineAnnealingLR", "T_max": None},
        metrics="accuracy",
        attack=PGD(EPSILON, steps=10),
        # The sweep's metric is val/robust/accuracy, so best.pt is the most robust epoch.
        save={"best": {"val/accuracy": "max"}},
    )
