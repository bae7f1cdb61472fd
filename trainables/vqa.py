"""Visual question answering with soft labels.

A scene is four real handwritten digits in a square. The questions and their answers are generated.
"""

import random
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tune
from tune.loop.stock import Digits

PLACES = ["top left", "top right", "bottom left", "bottom right"]
ANSWERS = [*"0123456789", "yes", "no"]
WORDS = ["", "which", "digit", "is", "even", "how", "many", "above", "four", "top", "bottom", "left", "right"]


def ask(digits: list[int], draw: random.Random) -> tuple[str, str]:
    place = draw.randrange(4)
    return draw.choice(
        [
            (f"which digit is {PLACES[place]}", str(digits[place])),
            (f"is {PLACES[place]} even", "no" if digits[place] % 2 else "yes"),
            ("how many even", str(sum(digit % 2 == 0 for digit in digits))),
            ("how many above four", str(sum(digit > 4 for digit in digits))),
        ]
    )


def soft_label(answer: str, draw: random.Random) -> torch.Tensor:
    """Ten generated votes, some of them wrong. As in the VQA benchmark, three votes earn the full score."""
    care = draw.uniform(0.2, 1)
    votes = [answer if draw.random() < care else draw.choice([*ANSWERS, *["unsure"] * 24]) for _ in range(10)]
    return torch.tensor([min(votes.count(choice) / 3, 1.0) for choice in ANSWERS])


@tune.cache
def questions(split: str, count: int) -> TensorDataset:
    source, draw, rows = Digits()[split], random.Random(split), []
    for _ in range(count):
        cells, digits = zip(*(source[draw.randrange(len(source))] for _ in PLACES), strict=True)
        scene = torch.cat([torch.cat(cells[:2], dim=2), torch.cat(cells[2:], dim=2)], dim=1)
        question, answer = ask([int(digit) for digit in digits], draw)
        words = [WORDS.index(word) for word in question.split()]
        rows.append((scene, torch.tensor([0] * (5 - len(words)) + words), soft_label(answer, draw)))
    return TensorDataset(*map(torch.stack, zip(*rows, strict=True)))


class Answerer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.see = nn.Sequential(nn.Conv2d(1, width, 8, stride=8), nn.BatchNorm2d(width), nn.ReLU())
        self.read = nn.Sequential(nn.EmbeddingBag(len(WORDS), width, padding_idx=0), nn.LayerNorm(width))
        self.attend = nn.Linear(width, len(PLACES))
        self.join = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.answer = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, len(ANSWERS)))

    def forward(self, scene: torch.Tensor, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        question, regions = self.read(words), self.see(scene).flatten(2).mT
        attention = self.attend(question).softmax(1)
        seen = (attention[..., None] * self.join(regions * question[:, None])).sum(1)
        return self.answer(torch.cat([seen, question], dim=1)), attention


def score(output: tuple[torch.Tensor, torch.Tensor], soft: torch.Tensor) -> dict[str, torch.Tensor]:
    logits, _attention = output
    return {"score": soft.gather(1, logits.argmax(1, keepdim=True)), "upper_bound": soft.amax(1)}


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    trial.state["classes"] = ANSWERS
    sizes = {"train": params["questions"], "val": 1000, "test": 1000}
    tune.fit(
        trial,
        model=Answerer(params["width"]),
        data={split: questions(split, count) for split, count in sizes.items()},
        criterion="BCEWithLogitsLoss",  # torch's criteria are given the first of the model's outputs
        optimizer={"type": "Adamax", "lr": params["lr"]},
        scheduler={"type": "RateTable", "factors": {1: 0.5, 2: 1, 7: 0.25, 9: 0.06}},
        clip=params["clip"],
        metrics=score,
    )
