"""Resumes. A deque of named tuples in `trial.state`."""

import random
from collections import deque, namedtuple

import torch
from common import batches, error, net, update

Transition = namedtuple("Transition", "state epoch")


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    memory = trial.state.setdefault("memory", deque(maxlen=100))
    for epoch in trial.epochs():
        for x in batches():
            memory.extend(Transition(row, epoch) for row in x)
            update(model, optimizer, torch.stack([t.state for t in random.sample(memory, 8)]))
        trial.report({"score": error(model, params)})
