"""Restarts. YOLO's close_mosaic: the data set's augmentation is turned off once, in epoch 2."""

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, Dataset


class Augmented(Dataset):
    def __init__(self):
        self.mosaic = True

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + torch.randn(1) if self.mosaic else X[index]


def train(params, trial):
    model, loader = net(), DataLoader(Augmented(), 16, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    for epoch in trial.epochs():
        if epoch == 2:
            loader.dataset.mosaic = False
        for x in loader:
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
