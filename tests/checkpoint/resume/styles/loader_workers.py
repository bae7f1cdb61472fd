"""Resumes. Loader processes that start in each epoch."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, Dataset


class Jittered(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + torch.randn(1) / 10


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    loader = DataLoader(Jittered(), 16, shuffle=True, num_workers=1)
    for _ in trial.epochs():
        for x in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
