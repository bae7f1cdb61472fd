"""Resumes. Each trial writes a config file and imports it."""

import importlib.util
from pathlib import Path

import torch
from common import batches, error, net, update


def train(params, trial):
    Path("cfg.py").write_text(f"lr = {params['lr']}")
    spec = importlib.util.spec_from_file_location("cfg", "cfg.py")
    cfg = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(cfg)
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), cfg.lr)
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        trial.report({"score": error(model, params)})
