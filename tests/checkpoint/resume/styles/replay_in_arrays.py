"""Resumes. A ring buffer of NumPy arrays, with a generator of its own."""

import numpy as np
import torch
from common import batches, error, net, update


class Buffer:
    def __init__(self):
        self.rows, self.count, self.rng = np.zeros((96, 1), np.float32), 0, np.random.default_rng(0)

    def add(self, rows):
        self.rows[self.count % 96 :][:16] = rows
        self.count += 16

    def sample(self):
        return torch.as_tensor(self.rows[self.rng.integers(min(self.count, 96), size=16)])

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    buffer = Buffer()
    trial.keep(buffer=buffer)
    for _ in trial.epochs():
        for x in batches():
            buffer.add(x.numpy())
            update(model, optimizer, buffer.sample())
        trial.report({"score": error(model, params)})
