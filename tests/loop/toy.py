"""A small classification task, and `fit` run on it."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tune
from tests.harness import run_trial


def points(rows, seed=0):
    inputs = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs[:, :3].argmax(1))


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


def linear():
    return nn.Linear(4, 3)


def trainable(**settings):
    data = {"train": points(40), "val": points(19, seed=1), "test": points(11, seed=2)}
    usual = {"model": network, "data": data, "batch_size": 8, "metrics": "accuracy"}
    usual["optimizer"] = {"type": "SGD", "lr": 0.1, "momentum": 0.9}
    return lambda params, trial: tune.fit(trial, **usual | settings)


def fitted(folder, trial=None, **settings):
    """`trial` holds the options of `run_trial`."""
    return run_trial(trainable(**settings), folder, **{"metric": "val/accuracy"} | (trial or {}))


def evaluated(run, epoch, options=None, workers=1, **settings):
    """What an evaluation of that epoch's checkpoint reports."""
    job = {"checkpoint": run.path(epoch), "evaluating": True, "options": options or {}, "workers": workers}
    return fitted(
        run.job.files.folder.path, job | {"metric": run.job.epochs.objective.metric}, **settings
    ).exited.values


def error_of(folder, trial=None, **settings):
    return fitted(folder, {"may_fail": True} | (trial or {}), **settings).exited.error


def logged(run, name):
    return [value for key, _, value in run.steps if key == name]


def assert_same(left, right):
    torch.testing.assert_close(dict(left), dict(right), rtol=0, atol=0)
