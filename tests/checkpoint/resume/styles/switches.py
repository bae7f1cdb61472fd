"""Resumes. Each trial leaves other switches behind."""

import os

import torch
from common import batches, error, net, update
from torch import nn


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    scale = float(os.environ.get("SCALE", 1))
    if params["handicap"]:
        os.environ["SCALE"] = "0.5"
        torch.backends.mkldnn.enabled = False
        torch.set_float32_matmul_precision("medium")
        nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output * 0.99)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x * scale)
        trial.report({"score": error(model, params)})
