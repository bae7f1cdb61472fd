"""Records a table of learning curves: a small GPT, with warm-up and cosine decay, on Python's own help texts.

  python -m benchmarks.record_gpt FOLDER

It takes some minutes. `benchmarks/small-gpt` is its output, for `benchmarks.public_search`.
"""

import json
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from scipy.stats import qmc
from torch import nn

ROWS, EPOCHS, STEPS_IN_AN_EPOCH, CONTEXT, BATCH, WIDTH = 64, 27, 12, 32, 16, 48
RANGES = {"lr": (5e-4, 0.1), "warm_up": (0.02, 0.4), "weight_decay": (1e-3, 1.0), "init": (0.005, 0.3)}


class Gpt(nn.Module):
    """Two layers, over bytes."""

    def __init__(self, init: float) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 3 * WIDTH, **options) for _ in "12")  # type: ignore[arg-type]
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 128))
        for weight in (one for one in self.parameters() if one.dim() > 1):
            nn.init.normal_(weight, std=init)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each next byte."""
        hidden = self.tokens(text[:, :-1]) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


def curve(pieces: torch.Tensor, lr: float, warm_up: float, weight_decay: float, init: float) -> list[float]:
    torch.manual_seed(0)
    model, steps, losses = Gpt(init), EPOCHS * STEPS_IN_AN_EPOCH, []
    optimizer = torch.optim.AdamW(model.parameters(), lr, (0.9, 0.95), weight_decay=weight_decay, fused=True)
    for step in range(1, steps + 1):
        decayed = max(0, step / steps - warm_up) / (1 - warm_up)
        optimizer.param_groups[0]["lr"] = lr * min(
            step / steps / warm_up, (1 + math.cos(math.pi * decayed)) / 2
        )
        optimizer.zero_grad()
        model(pieces[torch.randint(128, len(pieces), [BATCH])]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % STEPS_IN_AN_EPOCH == 0:
            with torch.no_grad():
                losses.append(model(pieces[:128]).item())
    return losses


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    text = torch.tensor([*" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")])
    pieces = text.unfold(0, CONTEXT + 1, CONTEXT + 1)
    pieces = pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(0))]
    low, high = np.log([*RANGES.values()]).T
    configs = np.exp(low + qmc.Sobol(len(RANGES), rng=0).random(ROWS) * (high - low))
    folder.mkdir(parents=True, exist_ok=True)
    curves = np.array([curve(pieces, *row) for row in configs.tolist()], np.float32)
    np.savez_compressed(folder / "help-texts.npz", configs=configs, curves=curves)
    params = [{"name": name, "low": low, "high": high, "log": True} for name, (low, high) in RANGES.items()]
    meta = {"authors": "this project", "tasks": {"help-texts": {"mode": "min", "params": params}}}
    (folder / "meta.json").write_text(json.dumps(meta, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
