"""Resumes. Accelerate, whose state is the process's."""

import torch
from accelerate import Accelerator
from common import batches, error, net, update


def train(params, trial):
    accelerator, model = Accelerator(cpu=True, mixed_precision="bf16" if params["handicap"] else "no"), net()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), params["lr"]))
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
