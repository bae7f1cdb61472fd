"""One optimizer step: accumulated gradients, mixed precision, clipping."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from tune.loop.batches import count_rows
from tune.loop.schedule import Schedule
from tune.loop.state import Loop
from tune.loop.task import Outcome


class Optimization:
    """Trains the parameters that are not frozen now, for one stage."""

    def __init__(self, loop: Loop, schedule: Schedule, scaler: torch.GradScaler) -> None:
        self._loop, self.schedule, self._scaler = loop, schedule, scaler
        self._trainable = [parameter for parameter in loop.model.parameters() if parameter.requires_grad]
        model: Any = loop.model
        if options := loop.settings.compile:
            # Or the models of earlier stages would use up the compiler's allowance of recompilations.
            torch.compiler.reset()
            # Inside DDP: from outside it, the compiler skips a model of torch's own layers.
            model = torch.compile(model, **({} if options is True else options))
        self._wrapped = loop.trial.prepare(model, **loop.settings.ddp)
        self._without_sync = getattr(self._wrapped, "no_sync", contextlib.nullcontext)

    def backward(self, batches: list[Any]) -> Iterator[Outcome]:
        """Leaves the gradients that one batch with all of these rows would have given."""
        rows = [count_rows(batch) or 1 for batch in batches]
        for index, batch in enumerate(batches, 1):
            with self._without_sync() if index < len(batches) else contextlib.nullcontext():
                outcome = self._backward(batch, share=rows[index - 1] / sum(rows))
            yield outcome
        self._scaler.unscale_(self._loop.optimizer)

    def _backward(self, batch: Any, share: float) -> Outcome:
        task = self._loop.task
        outcome = task.run(self._wrapped, task.prepare(batch, training=True))
        self._loop.losses = outcome.losses
        loss = outcome.losses[task.train_on]
        loss = loss.mean() if loss.ndim else loss
        self._scaler.scale(loss if share == 1 else loss * share).backward()
        return outcome

    def step(self) -> None:
        loop, optimizer = self._loop, self._loop.optimizer
        if loop.settings.clip:
            nn.utils.clip_grad_norm_(self._trainable, loop.settings.clip)
        with self.schedule.warming_up():
            loop.lr = optimizer.param_groups[0]["lr"]
            self._scaler.step(optimizer)
        self._scaler.update()
        optimizer.zero_grad()
        self.schedule.after_step()
        loop.memory["step"] = loop.step + 1
