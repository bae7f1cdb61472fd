"""Restarts. torchmetrics, tqdm and TensorBoard, with a step that only labels the logs."""

import logging

import torch
import torchmetrics
from common import batches, error, net, update
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

logger = logging.getLogger(__name__)


def train(params, trial):
    logging.basicConfig(level=logging.INFO)
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    mean, writer, global_step = torchmetrics.MeanMetric(), SummaryWriter(trial.folder / "tb"), 0
    trial.keep(model=model, optimizer=optimizer)
    for epoch in tqdm(trial.epochs(), total=trial.max_epochs):
        mean.reset()
        bar = tqdm(batches())
        for x in bar:
            loss = update(model, optimizer, x)
            mean.update(loss)
            global_step += 1
            writer.add_scalar("loss", loss, global_step)
            bar.set_postfix(loss=loss)
        logger.info("epoch %d, step %d", epoch, global_step)
        trial.report({"train/loss": mean.compute(), "score": error(model, params)})
    writer.close()
