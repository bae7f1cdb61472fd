"""Two towers: given the top half of a Fashion-MNIST photograph, find its bottom half among all others."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tune
from trainables import fashion_data

Pair = tuple[torch.Tensor, torch.Tensor]


@tune.cache
def halves(split: str, count: int) -> TensorDataset:
    """Two rows between the halves are left out, so that edges cannot simply be matched."""
    images, labels = (tensor[:count] for tensor in fashion_data.split(split))
    return TensorDataset(images[:, :, :13] / 255, images[:, :, 15:] / 255, labels)


class Towers(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.top, self.bottom = (
            nn.Sequential(nn.Flatten(), nn.Linear(13 * 28, width), nn.GELU(), nn.Linear(width, size))
            for _ in range(2)
        )

    def forward(self, top: torch.Tensor, bottom: torch.Tensor) -> Pair:
        return nn.functional.normalize(self.top(top)), nn.functional.normalize(self.bottom(bottom))


def contrastive(pair: Pair, _labels: torch.Tensor, temperature: float) -> torch.Tensor:
    """The other rows of the batch are the wrong answers."""
    similarity = pair[0] @ pair[1].T / temperature
    return -(similarity.log_softmax(0).diagonal() + similarity.log_softmax(1).diagonal()).mean() / 2


def recall(pair: Pair, _labels: torch.Tensor) -> dict[str, torch.Tensor]:
    similarity = pair[0] @ pair[1].T
    # Ties count against the model, so that one which maps everything to one point scores nothing.
    places = len(similarity) - (similarity < similarity.diagonal()[:, None]).sum(1)
    return {f"recall@{k}": (places <= k).double().mean() for k in (1, 5, 10)}


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    tune.fit(
        trial,
        model=Towers(params["width"], params["size"]),
        data={
            "train": halves("train", params["pairs"]),
            "val": halves("val", 2000),
            "test": halves("test", 2000),
        },
        batch_size=256,
        criterion=partial(contrastive, temperature=params["temperature"]),
        optimizer={"type": "AdamW", "lr": params["lr"]},
        ema=params["ema"],
        dataset_metrics=recall,  # given the whole validation set at once, from all workers
        callbacks={"type": "Embeddings", "count": 500},
    )
