"""Restarts. pytorch/examples ImageNet: meters, and a global best_acc1 that only names a file."""

import shutil
import time

import torch
from common import X, error, net, update
from torch.utils.data import DataLoader, TensorDataset

best_acc1 = 0


class AverageMeter:
    def __init__(self):
        self.sum = self.count = self.avg = 0

    def update(self, val, n=1):
        self.sum += val * n
        self.count += n
        self.avg = self.sum / self.count


def train(params, trial):
    global best_acc1
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), params["lr"], momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.1)
    loader = DataLoader(TensorDataset(X), 16, shuffle=True)
    trial.keep(model=model, optimizer=optimizer, scheduler=scheduler)
    for epoch in trial.epochs():
        batch_time, losses, end = AverageMeter(), AverageMeter(), time.time()
        for (x,) in loader:
            losses.update(update(model, optimizer, x), len(x))
            batch_time.update(time.time() - end)
            end = time.time()
        score = error(model, params)
        acc1 = 1 / (1 + score)
        scheduler.step()
        is_best = acc1 > best_acc1
        best_acc1 = max(acc1, best_acc1)
        state = {"epoch": epoch, "state_dict": model.state_dict(), "best_acc1": best_acc1}
        torch.save(state, trial.folder / "checkpoint.pth.tar")
        if is_best:
            shutil.copyfile(trial.folder / "checkpoint.pth.tar", trial.folder / "model_best.pth.tar")
        trial.report({"train/loss": losses.avg, "score": score})
