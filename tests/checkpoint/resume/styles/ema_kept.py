"""Resumes. An averaged model in the checkpoint."""

import torch
from common import batches, error, net, update
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.8))
    trial.keep(ema=ema)
    for _ in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
            ema.update_parameters(model)
        trial.report({"score": error(ema, params)})
