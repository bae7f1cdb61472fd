"""Restarts. The scale starts again."""

import torch
from common import batches, error, net
from torch import nn


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    scaler = torch.amp.GradScaler("cpu", init_scale=64.0, growth_interval=3)
    for epoch in trial.epochs():
        for x in batches():
            model.train()
            with torch.autocast("cpu", dtype=torch.float16):
                loss = nn.functional.mse_loss(model(x * (1e5 if epoch == 3 else 1)), x.sin())
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            trial.report({"train/loss": loss.clamp(max=1e9)}, weight=len(x))
        trial.report({"score": error(model, params)})
