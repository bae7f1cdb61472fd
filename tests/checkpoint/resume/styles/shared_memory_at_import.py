"""Resumes. Only some parameters set a data set's seed, in shared memory. Its import is not shared."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, Dataset


class Jittered(Dataset):
    def __init__(self):
        self.seed = torch.tensor(0).share_memory_()  # for loader processes to see

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(int(self.seed) + index)
        return X[index] + torch.randn(1, generator=generator) / 10


data = Jittered()


def train(params, trial):
    if params["handicap"]:
        data.seed.fill_(params["handicap"])
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in DataLoader(data, 16, shuffle=True):
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
