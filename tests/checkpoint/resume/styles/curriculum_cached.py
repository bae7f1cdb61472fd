"""Restarts. A cached dataset that the curriculum makes harder from epoch 2."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, Dataset

import tune


class Noisy(Dataset):
    noise = 0.0

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + self.noise * torch.randn(1)


data = tune.cache(Noisy)


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    loader = DataLoader(data(), 16, shuffle=True)
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        if epoch >= 2:
            loader.dataset.noise = 0.5
        for x in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
