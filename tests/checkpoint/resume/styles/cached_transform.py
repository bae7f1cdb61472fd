"""Resumes. Only some parameters give the cached data set a transform."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, Dataset

import tune


class Points(Dataset):
    def __init__(self, transform=None):
        self.transform = transform

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.transform(X[index]) if self.transform else X[index]


data = tune.cache(Points)


def train(params, trial):
    dataset, model = data(), net()
    if params["lr"] > 0.025:
        dataset.transform = lambda x: x + 0.3 * torch.randn(1)
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in DataLoader(dataset, 16, shuffle=True):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
