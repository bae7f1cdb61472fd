"""Resumes. A module-level config dataclass that each trial fills in, and a module's loader."""

from dataclasses import dataclass

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Config:
    lr: float = 1e-3
    handicap: int = 0
    weight_decay: float = 0.01


cfg = Config()
loader = DataLoader(TensorDataset(X), 16, shuffle=True)


def train(params, trial):
    for name, value in params.items():
        setattr(cfg, name, value)
    model = net()
    optimizer = torch.optim.AdamW(model.parameters(), cfg.lr, weight_decay=cfg.weight_decay)
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for (x,) in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, vars(cfg))})
