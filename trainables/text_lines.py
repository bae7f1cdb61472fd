"""Reads a line of digits with CTC. The lines are composed from real handwritten digits."""

import random
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tune
from tune.loop.stock import Digits

CLASSES = ["", *"0123456789"]  # class 0 is CTC's blank, and pads the targets
LONGEST, WIDTH = 6, 64


@tune.cache
def lines(split: str, count: int) -> TensorDataset:
    """Three to six digits with gaps between them. No handwritten digit is in two splits."""
    digits, draw = Digits()[split], random.Random(split)
    images, targets = torch.zeros(count, 1, 8, WIDTH), torch.zeros(count, LONGEST, dtype=torch.long)
    for image, target in zip(images, targets, strict=True):
        left = draw.randint(0, 4)
        for place in range(draw.randint(3, LONGEST)):
            pixels, digit = digits[draw.randrange(len(digits))]
            image[:, :, left : left + 8], target[place] = pixels, CLASSES.index(str(int(digit)))
            left += 8 + draw.randint(0, 2)
    return TensorDataset(images, targets)


def network(width: int, dropout: float) -> nn.Module:
    """Scores of shape (lines, classes, columns). The pixel rows are the first layer's channels."""
    return nn.Sequential(
        *(nn.Flatten(1, 2), nn.Conv1d(8, width, 5, padding=2), nn.MaxPool1d(2), nn.ReLU()),
        *(nn.Conv1d(width, width, 5, padding=2), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout)),
        nn.Conv1d(width, len(CLASSES), 1),
    )


def ctc(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    columns = torch.full((len(scores),), scores.shape[2])
    return nn.functional.ctc_loss(
        scores.log_softmax(1).permute(2, 0, 1), targets, columns, (targets > 0).sum(1)
    )


def spell(classes: torch.Tensor) -> str:
    return "".join(CLASSES[index] for index in classes.tolist())


def read(scores: torch.Tensor) -> list[str]:
    return [spell(path.unique_consecutive()) for path in scores.argmax(1)]


def edit_distance(guess: str, truth: str) -> int:
    above = list(range(len(truth) + 1))
    for done, guessed in enumerate(guess, 1):
        row = [done]
        for column, true in enumerate(truth):
            row.append(min(row[-1] + 1, above[column + 1] + 1, above[column] + (guessed != true)))
        above = row
    return above[-1]


def cer(scores: torch.Tensor, targets: torch.Tensor) -> float:
    """The character error rate is all edits over all characters, which is not a mean over lines."""
    truths = [spell(target) for target in targets]
    return sum(map(edit_distance, read(scores), truths)) / sum(map(len, truths))


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    trial.state["classes"] = CLASSES  # saved in every checkpoint
    tune.fit(
        trial,
        model=network(params["width"], params["dropout"]),
        data={"train": lines("train", params["lines"]), "val": lines("val", 500), "test": lines("test", 500)},
        batch_size=32,
        criterion=ctc,
        optimizer={"type": "AdamW", "lr": params["lr"]},
        scheduler={"type": "CosineAnnealingLR", "T_max": None, "interval": "step"},
        dataset_metrics=cer,
        decode=read,
    )
