"""The loop itself: it deals batches out into steps, and validates. Other features are parts that it calls."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from tune.errors import InputError
from tune.loop.averaging import Averages
from tune.loop.hooks import Hooks
from tune.loop.measuring import Meter
from tune.loop.optimization import Optimization
from tune.loop.predictions import write_predictions
from tune.loop.settings import read_settings, without_length
from tune.loop.stages import Stages
from tune.loop.state import Loop, save_checkpoints
from tune.trial.trial import Trial

_NO_BATCHES = "data.train gave no batch. Is it empty, or smaller than batch_size with drop_last?"


def train(params: Mapping[str, Any], trial: Trial) -> None:
    """What `trainable: tune.fit` runs: the parameters are the settings."""
    fit(trial, **params)


def fit(trial: Trial, /, **settings: Any) -> nn.Module:
    """Trains for as long as the trial lasts, and returns the model.

    Args:
        trial: The trial that the trainable was given.
        **settings: At least `model` and `data`. `docs/fit.md` lists them all.

    Example:
        tune.fit(trial, model=Net(), data={"train": train_set, "val": val_set}, metrics="accuracy")
    """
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


class Feed:
    """Deals the training batches out into optimizer steps and epochs."""

    def __init__(self, loop: Loop) -> None:
        loader = loop.data.for_training()
        self._loader = loop.trial.shard(loader)
        self._accumulate, self._fixed_steps = loop.settings.accumulate, loop.settings.steps_per_epoch
        self._stream: Iterator[Any] | None = None
        shuffles = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
        if self._fixed_steps and not isinstance(getattr(loader, "sampler", None), shuffles):
            # Begun anew in each epoch, an ordered loader would only ever show its first batches.
            self._stream = _without_end(self._loader)
            deque(islice(self._stream, loop.step * self._accumulate), maxlen=0)

    @property
    def steps(self) -> int | None:
        """Optimizer steps in an epoch, unless the loader has no length."""
        try:
            return self._fixed_steps or math.ceil(len(self._loader) / self._accumulate)
        except TypeError:
            return None

    def epoch(self) -> Iterator[list[Any]]:
        """For each step, the batches whose gradients add up to it."""
        if self._fixed_steps:
            stream = self._stream or _without_end(self._loader)
            batches: Iterator[Any] = islice(stream, self._fixed_steps * self._accumulate)
        else:
            batches = _one_pass(self._loader)
        while group := list(islice(batches, self._accumulate)):
            yield group


def _one_pass(loader: Iterable[Any]) -> Iterator[Any]:
    empty = True
    for batch in loader:
        empty = False
        yield batch
    if empty:
        raise InputError(_NO_BATCHES)


def _without_end(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from _one_pass(loader)


class Evaluation:
    """Scores the model and its averages on the named loaders, clean and under attack."""

    def __init__(self, loop: Loop, averages: Averages) -> None:
        self._loop, self._averages = loop, averages

    def if_due(self, last: bool) -> dict[str, float]:
        """Validates, if this epoch is one for it. The last always is, so that the trial has a score."""
        loop, plan = self._loop, self._loop.settings.validation
        loop.validation_skipped = False
        if plan.after and plan.after.passed_by(loop.value(plan.after.metric, "validation.after")):
            loop.memory["threshold_passed"] = True
        due = loop.epoch % plan.every == 0 and (plan.after is None or "threshold_passed" in loop.memory)
        loop.validation_skipped = loop.diverged or not (due or last)
        return {} if loop.validation_skipped else self._score(loop.data.validation)

    def of_checkpoint(self) -> dict[str, float]:
        loop = self._loop
        wanted = loop.trial.options.get("loader")
        names = [wanted] if wanted else loop.data.held_out or ["train"]
        # A loader may come without the targets that training has, for predictions only.
        scorable = [name for name in names if self._has_targets(name) or not self._has_targets("train")]
        return self._score(scorable if scorable or "predictions" in loop.trial.options else names)

    def _has_targets(self, name: str) -> bool:
        first = next(iter(self._loop.data.in_order(name)), None)
        return self._loop.task.layout.target_of(first) is not None

    def _score(self, names: list[str]) -> dict[str, float]:
        averages = {f"/{name}": model for name, model in self._averages.models().items()}
        models = {"": self._loop.model} | averages
        values: dict[str, float] = {}
        for name in names:
            for suffix, model in models.items():
                values |= self._measure(model, name, attacked=False).result(f"{name}{suffix}")
                if self._loop.task.attack:
                    values |= self._measure(model, name, attacked=True).result(f"{name}{suffix}/robust")
        return values

    @torch.no_grad()
    def _measure(self, model: nn.Module, name: str, attacked: bool) -> Meter:
        trial, task = self._loop.trial, self._loop.task
        meter = Meter(task, trial, whole=True)
        model.eval()
        for batch in trial.shard(self._loop.data.in_order(name), even=False):
            batch = task.attacked(model, batch) if attacked else batch
            meter.add(task.run(model, task.prepare(batch, training=False)))
        return meter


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
