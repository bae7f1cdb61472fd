"""Resumes. The SWA recipe from torch's documentation, with everything kept."""

import torch
from common import batches, error, net, update
from torch.optim.swa_utils import SWALR, AveragedModel


def train(params, trial):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), params["lr"], momentum=0.9)
    swa_model, swa_start = AveragedModel(model), 2
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6)
    swa_scheduler = SWALR(optimizer, swa_lr=0.005, anneal_epochs=2)
    trial.keep(model=model, optimizer=optimizer, swa=swa_model, cosine=scheduler, swalr=swa_scheduler)
    for epoch in trial.epochs():
        for x in batches():
            update(model, optimizer, x)
        if epoch >= swa_start:
            swa_model.update_parameters(model)
            swa_scheduler.step()
        else:
            scheduler.step()
        trial.report({"score": error(swa_model if epoch >= swa_start else model, params)})
