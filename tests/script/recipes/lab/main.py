"""An ordinary lab script: a YAML file, fixed paths and TensorBoard. It saves, and then logs."""

import argparse
from itertools import pairwise
from pathlib import Path

import torch
import yaml
from torch.utils.tensorboard import SummaryWriter

ROOT = Path(__file__).resolve().parent
parser = argparse.ArgumentParser()
parser.add_argument("--config", default="configs/base.yaml")
parser.add_argument("--resume", action="store_true")
parser.add_argument("--evaluate")
args = parser.parse_args()
cfg = yaml.safe_load(open(args.config))

torch.manual_seed(0)
x, y = torch.load(cfg["data"]["path"])
n, widths = cfg["data"]["train_rows"], [x.shape[1], *cfg["model"]["widths"], 1]
layers = [layer for a, b in pairwise(widths) for layer in (torch.nn.Linear(a, b), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers[:-1])
optimizer = torch.optim.AdamW(model.parameters(), **cfg["optim"])


def validate():
    with torch.no_grad():
        return (model(x[n:]) - y[n:]).square().mean().item()


if args.evaluate:
    model.load_state_dict(torch.load(args.evaluate)["model"])
    raise SystemExit(print(validate()))

first = 1
(ROOT / "checkpoints").mkdir(exist_ok=True)
if args.resume:
    state = torch.load("checkpoints/last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first = state["epoch"] + 1

writer = SummaryWriter("runs")
for epoch in range(first, cfg["train"]["epochs"] + 1):
    for _ in range(cfg["train"]["steps"]):
        loss = (model(x[:n]) - y[:n]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    torch.save(state, ROOT / "checkpoints/last.pt")
    writer.add_scalar("loss/val", validate(), epoch)
    writer.add_scalar("loss/train", loss.item(), epoch)
writer.close()
