"""The loop itself. Every feature is a part that it calls."""

import time
from collections.abc import Mapping
from typing import Any

from torch import nn

from tune.loop.averaging import Averages
from tune.loop.evaluation import Evaluation
from tune.loop.feed import Feed
from tune.loop.hooks import Hooks
from tune.loop.measuring import Meter
from tune.loop.optimization import Optimization
from tune.loop.predictions import write_predictions
from tune.loop.saving import save_checkpoints
from tune.loop.settings import read_settings, without_length
from tune.loop.stages import Stages
from tune.loop.state import Loop
from tune.trial.trial import Trial


def train(params: Mapping[str, Any], trial: Trial) -> None:
    """What `trainable: tune.fit` runs: the parameters are the settings."""
    fit(trial, **params)


def fit(trial: Trial, /, **settings: Any) -> nn.Module:
    """Trains for as long as the trial lasts, and returns the model. `docs/fit.md` lists the settings."""
    loop = Loop(trial, read_settings(without_length(settings, trial)))
    averages = Averages(loop)
    evaluation = Evaluation(loop, averages)
    if trial.evaluating:
        write_predictions(loop, averages.scored_model())
        loop.report(evaluation.of_checkpoint())
        return loop.model

    feed = Feed(loop)
    stages = Stages(loop, feed.steps)
    with Hooks(loop, feed.steps) as hooks:
        for epoch in trial.epochs():
            optimization = stages.enter(epoch)
            hooks.call("on_epoch_start")
            loop.values = _train_epoch(loop, feed, optimization, averages, hooks)
            averages.after_epoch()
            loop.values |= evaluation.if_due(last=epoch == stages.last_epoch)
            hooks.call("on_epoch_end")
            optimization.schedule.after_epoch()
            save_checkpoints(loop)
            loop.report(loop.values)
            if any(trial.gather(loop.stop)) or epoch == stages.last_epoch < trial.max_epochs:
                break
    return loop.model


def _train_epoch(
    loop: Loop, feed: Feed, optimization: Optimization, averages: Averages, hooks: Hooks
) -> dict[str, float]:
    loop.meter = meter = Meter(loop.task, loop.trial)
    began = time.perf_counter()
    for batches in feed.epoch():
        for outcome in optimization.backward(batches):
            meter.add(outcome)
        hooks.call("on_gradients")
        optimization.step()
        averages.after_step()
        hooks.call("on_step")
    values = meter.result("train")
    seconds = time.perf_counter() - began
    return values | {"lr": loop.lr, "epoch_seconds": seconds, "samples_per_second": meter.rows / seconds}
