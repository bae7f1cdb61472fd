"""Times `tune.fit` against a hand-written loop that does the same work, and compares their weights.

python -m benchmarks.fit_speed [ROUNDS]

The two take many short turns, timed in CPU seconds on one thread, so other work on the machine cancels out.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tune
from trainables import fashion, fashion_data
from tune.distributed.context import DistContext
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import Channel
from tune.scoring.objective import Objective, RunningScore
from tune.storage.layout import TrialFolder
from tune.trial.trial import Trial
from tune.worker.attempt import attempt

EPOCHS = 2
CASES: dict[str, dict[str, Any]] = {
    "CNN, 96K parameters, batch 128": {"network": "cnn", "batch_size": 128, "rows": 512},
    "MLP 784-512-10, batch 128": {"network": 512, "batch_size": 128, "rows": 2560},
    "MLP 784-128-10, batch 64": {"network": 128, "batch_size": 64, "rows": 3200},
}


def parts(params: dict[str, Any]) -> tuple[nn.Module, dict[str, DataLoader]]:
    loaders = {}
    for name, rows in (("train", params["rows"]), ("val", params["rows"] // 10)):
        images, labels = fashion_data.split(name)
        dataset = TensorDataset(images[:rows] / 255, labels[:rows])
        loaders[name] = DataLoader(dataset, params["batch_size"], shuffle=name == "train")
    if (width := params["network"]) == "cnn":
        return fashion.network(dropout=0.1), loaders
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, 10)), loaders


def built_in(params: dict[str, Any], trial: Trial) -> None:
    model, loaders = parts(params)
    tune.fit(trial, model=model, data=loaders, optimizer={"type": "AdamW", "lr": 1e-3}, metrics="accuracy")


def by_hand(params: dict[str, Any], trial: Trial) -> None:
    """The trial only seeds the epochs and writes the checkpoints."""
    model, loaders = parts(params)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        for name, loader in loaders.items():
            model.train(name == "train")
            total, correct, rows = 0.0, 0, 0
            with torch.set_grad_enabled(model.training):
                for images, labels in loader:
                    output = model(images)
                    loss = nn.functional.cross_entropy(output, labels)
                    if model.training:
                        loss.backward()
                        optimizer.step()
                        optimizer.zero_grad()
                    total += loss.item() * len(labels)
                    correct += (output.argmax(1) == labels).sum().item()
                    rows += len(labels)
            trial.report({f"{name}/loss": total / rows, f"{name}/accuracy": correct / rows})


def run(function: str, params: dict[str, Any]) -> tuple[float, dict[str, torch.Tensor]]:
    """The CPU seconds of a whole trial, set-up included, and its final weights."""
    with tempfile.TemporaryDirectory() as folder:
        running_score = RunningScore(Objective("val/accuracy", "max", EPOCHS))
        program = Program(f"benchmarks.fit_speed:{function}", Path.cwd())
        job = Job(program, TrialSpec(params), EpochPlan(running_score), Files(TrialFolder(Path(folder))))
        began = time.process_time()
        attempt(job, DistContext(), Channel(), reraise=True)
        seconds = time.process_time() - began
        return seconds, torch.load(TrialFolder(Path(folder)).epoch_checkpoint(EPOCHS))["model"]


def main(rounds: int) -> None:
    print("| Model | By hand | tune.fit | Extra time: median (quartiles) | Same weights |")
    print("|---|---|---|---|---|")
    for title, params in CASES.items():
        (_, expected), (_, weights) = run("by_hand", params), run("built_in", params)  # also the warm-up
        same = all(torch.equal(weights[name], tensor) for name, tensor in expected.items())
        times: dict[str, list[float]] = {"by_hand": [], "built_in": []}
        for turn in range(rounds):
            for function in sorted(times, reverse=turn % 2 == 1):
                times[function].append(run(function, params)[0])
        extra = [ours / theirs - 1 for theirs, ours in zip(*times.values(), strict=True)]
        low, middle, high = statistics.quantiles(extra)
        medians = " | ".join(f"{statistics.median(seconds) * 1000:.0f} ms" for seconds in times.values())
        print(f"| {title} | {medians} | {middle:+.1%} ({low:+.1%} to {high:+.1%}) | {same} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 25)
