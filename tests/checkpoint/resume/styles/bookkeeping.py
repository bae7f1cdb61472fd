"""Restarts. Counters, timers, a history and a meter that are only shown."""

import time

import torch
from common import batches, error, net, update


class Meter:
    def reset(self):
        self.total, self.count = 0.0, 0

    def add(self, value):
        self.total, self.count = self.total + value, self.count + 1


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    step, best, history, began, spent, meter = 0, float("inf"), [], time.time(), 0.0, Meter()
    for epoch in trial.epochs():
        meter.reset()
        since = time.time()
        for x in batches():
            meter.add(update(model, optimizer, x))
            step += 1
            if step % 3 == 0:
                trial.log({"loss": meter.total / meter.count}, step)
        spent += time.time() - since
        history.append((step, meter.total))
        if meter.total < best:
            best = meter.total
            torch.save(model.state_dict(), trial.folder / "mine.pt")
        print(f"{epoch} {best} {spent} {time.time() - began}")
        trial.report({"score": error(model, params)})
