"""The object that a trainable is given. `docs/trainables.md` is its manual."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import nn

from tune.distributed import ddp
from tune.distributed.context import DistContext
from tune.protocol.job import Job
from tune.trial import arguments, sharding
from tune.trial.epochs import Epochs, Rejected
from tune.trial.metrics import as_number, as_numbers

_CHECKPOINT_NAME = re.compile(r"\w[\w.@=+-]{0,99}")


class Trial:
    """Connects a training loop to its sweep: counts epochs, takes metrics and saves checkpoints.

    A trainable is called as `train(params, trial)`. The sweep makes the trial, so users never construct one.

    Attributes:
        number: The trial's number in its sweep.
        device: The device for this worker's model and batches.
        rank: This worker's place among the trial's workers, from 0.
        world_size: How many workers train this trial.
        max_epochs: How many epochs the trial has if it is not stopped early.
        epochs_from: The dotted path of the parameter that sets `max_epochs`, if one does.
        metric: The name of the reported value that the sweep optimizes.
        mode: Whether the metric is better at its `min` or its `max`.
        evaluating: True when the trainable is called only to score a checkpoint.
        options: What the command asks of this run, such as `loader` and `predictions` in an evaluation.

    Example:
        trial.keep(model=model, optimizer=optimizer)
        for epoch in trial.epochs():
            trial.report({"val/loss": train_and_validate(model, optimizer)})
    """

    def __init__(
        self, job: Job, dist_context: DistContext, epochs: Epochs, params: Mapping[str, Any]
    ) -> None:
        self._job, self._dist_context, self._epochs, self._params = job, dist_context, epochs, params
        self.number: int = job.trial.number
        self.device: torch.device = dist_context.device
        self.rank: int = dist_context.rank
        self.world_size: int = dist_context.size
        self.max_epochs: int = job.epochs.objective.epochs
        self.epochs_from: str | None = job.epochs.objective.epochs_from
        self.metric: str = job.epochs.objective.metric
        self.mode: str = job.epochs.objective.mode
        self.evaluating: bool = job.trial.evaluating
        self.options: Mapping[str, Any] = job.trial.options
        epochs.variables.skipped.append(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Trial cannot be pickled or sent to another process. In place of multiprocessing.spawn, call "
            "your function directly and set resources.workers in the space file"
        )

    @cached_property
    def seed(self) -> int:
        """The seed that set-up runs under. `repeats` and `confirm` vary it."""
        return self._job.trial.seed

    @cached_property
    def repeat(self) -> int:
        """Which of the configuration's `repeats` this training is, from 0. It can pick a fold."""
        return self._job.trial.repeat

    @property
    def epoch(self) -> int:
        """The epoch in progress. During set-up, the one that comes next; in an evaluation, the loaded one."""
        return self._epochs.current

    @property
    def state(self) -> dict[str, Any]:
        """Values that are saved and restored with the checkpoint."""
        return self._epochs.checkpointer.state

    @property
    def folder(self) -> Path:
        """This trial's own place for files. They become its artifacts in MLflow."""
        folder = self._job.files.folder.files
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def args(self, parser: argparse.ArgumentParser, /, **values: Any) -> argparse.Namespace:
        """Returns the parser's defaults, with this trial's parameters in their place.

        Args:
            parser: The script's own parser. Its types and choices apply, and the command line is not read.
            **values: Further arguments, which win over the parameters.
        """
        return arguments.parse(parser, {**self._params, **values})

    def epochs(self) -> Iterator[int]:
        """Yields the epochs 1, 2, ... until the trial is complete, paused or stopped. Call it once.

        A resumed trial starts with the epoch after its checkpoint.
        """
        return self._epochs.loop()

    def end_epoch(self) -> bool:
        """Ends the epoch, and returns whether to continue. It replaces `epochs` where a framework loops."""
        return self._epochs.end_by_call()

    def report(self, values: Mapping[str, Any], weight: Any = None) -> None:
        """Reports metrics for the current epoch.

        Args:
            values: Numbers or one-element tensors, by name. The last value of a name in an epoch counts.
            weight: If given, such as a batch's size, the epoch's values make a weighted mean instead.
        """
        weight = None if weight is None else as_number(weight, "trial.report: weight")
        self._epochs.report(as_numbers(values, "trial.report"), weight)

    def reject(self, reason: str = "") -> NoReturn:
        """Ends the trial as `rejected`. That is no failure, and the sampler learns to stay away.

        Args:
            reason: Why this configuration is of no use, for the terminal, the report and MLflow.
        """
        raise Rejected(str(reason).strip() or "the trainable gave no reason")

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Logs metrics for one training step. They are shown but never scored, and only rank 0's count.

        Args:
            values: Numbers or one-element tensors, by name.
            step: Where they go on the chart's x axis.
        """
        self._epochs.steps.add(as_numbers(values, "trial.log"), int(step))

    def prepare(self, model: nn.Module, **ddp_options: Any) -> nn.Module:
        """Moves the model to the device and returns it, wrapped in DDP when there are several workers.

        A model that FSDP2 has sharded stays where it is, and gets no wrapper.

        Args:
            model: The model to train.
            **ddp_options: Arguments for `DistributedDataParallel`.
        """
        return ddp.wrap(model, self._dist_context, ddp_options)

    def unwrap(self, model: nn.Module) -> nn.Module:
        """Returns the model inside DDP and torch.compile.

        Args:
            model: A model, wrapped or not.
        """
        return ddp.unwrap(model)

    def keep(self, **things: Any) -> None:
        """Adds objects to the trial's checkpoints, and loads their state now if there is a checkpoint.

        Args:
            **things: Models, optimizers and other objects with state, each under its name in the checkpoint.
        """
        self._epochs.keep(things)

    def save(self, name: str) -> None:
        """Keeps this epoch's checkpoint under a name of its own, for as long as the trial's best is kept.

        Args:
            name: The file's name without `.pt`. It cannot be `best`.
        """
        if not _CHECKPOINT_NAME.fullmatch(name) or name.lower() == "best":
            raise ValueError(
                f"trial.save({name!r}): the name becomes a file's. Use letters, digits, _ and -, "
                "and not best, which is the scored checkpoint"
            )
        self._epochs.save(str.__str__(name))

    def shard(self, loader: Iterable[Any], even: bool = True) -> Any:
        """Returns this worker's share of the data.

        Args:
            loader: A `DataLoader` or another iterable.
            even: Pads the shares to equal steps, as training needs. Pass False for validation.
        """
        epochs = self._epochs
        in_step = epochs.checkpointer.has_sharded_model
        seed = self._job.trial.seed
        return sharding.shard(loader, self._dist_context, even, seed, lambda: epochs.current, in_step)

    def gather(self, value: Any) -> Any:
        """Collects a value from all workers. Every worker must call it.

        Args:
            value: Tensors and lists are joined end to end. Any other value gives a list with each worker's.
        """
        return self._dist_context.gather(value)


def take_weights(trial: Trial, name: str, model: nn.Module) -> Any:
    """For a framework that loads a model itself: its stored state dict or None. `keep` then loads nothing."""
    return trial._epochs.checkpointer.take_weights(name, model)


def mark_as_restored(trial: Trial, *things: Any) -> None:
    """For a framework's objects that its callback restores. Only the user's state in them is compared."""
    trial._epochs.variables.restored += things


def job_of(trial: Trial) -> Job:
    return trial._job


def warn(trial: Trial, text: str) -> None:
    """Shows the user a warning, once in a sweep."""
    trial._epochs._warn(text)
