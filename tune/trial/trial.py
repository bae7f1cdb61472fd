"""The object that a trainable is given. `docs/trainables.md` is its manual."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import nn

from tune.protocol import Job
from tune.storage.layout import TrialFolder
from tune.trial import arguments, sharding, wrapping
from tune.trial.distributed import DistContext
from tune.trial.epochs import Epochs
from tune.trial.metrics import as_number, as_numbers

_CHECKPOINT_NAME = re.compile(r"\w[\w.@=+-]{0,99}")


class Trial:
    def __init__(
        self, job: Job, dist_context: DistContext, epochs: Epochs, params: Mapping[str, Any]
    ) -> None:
        self._job, self._dist_context, self._epochs, self._params = job, dist_context, epochs, params
        self.number: int = job.number if job.repeats is None else job.repeats
        self.device: torch.device = dist_context.device
        self.rank: int = dist_context.rank
        self.world_size: int = dist_context.size
        self.max_epochs: int = job.running_score.objective.epochs
        self.metric: str = job.running_score.objective.metric
        self.mode: str = job.running_score.objective.mode
        self.evaluating: bool = job.evaluating
        self.options: Mapping[str, Any] = job.options

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Trial cannot be pickled or sent to another process. In place of multiprocessing.spawn, call "
            "your function directly and set resources.workers in the space file"
        )

    @cached_property
    def seed(self) -> int:
        """The seed that set-up runs under. `confirm` varies it."""
        return self._job.seed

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
        folder = TrialFolder(self._job.folder).files
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def args(self, parser: argparse.ArgumentParser, /, **values: Any) -> argparse.Namespace:
        """The parser's defaults, with this trial's parameters and any further values in their place."""
        return arguments.parse(parser, {**self._params, **values})

    def epochs(self) -> Iterator[int]:
        """1, 2, ..., until the trial is complete or stopped. Call it once."""
        return self._epochs.loop()

    def end_epoch(self) -> bool:
        """For a framework that owns the loop: ends the epoch, and returns whether to go on."""
        return self._epochs.end_by_call()

    def report(self, values: Mapping[str, Any], weight: Any = None) -> None:
        """The last value of a name in an epoch counts. With `weight`, values add up to a weighted mean."""
        weight = None if weight is None else as_number(weight, "trial.report: weight")
        self._epochs.report(as_numbers(values, "trial.report"), weight)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Step metrics, from rank 0: shown, never scored."""
        self._epochs.steps.add(as_numbers(values, "trial.log"), int(step))

    def prepare(self, model: nn.Module, **ddp_options: Any) -> nn.Module:
        """Moves the model to the device, and wraps it in DDP when there are several workers."""
        return wrapping.wrap(model, self._dist_context, ddp_options)

    def unwrap(self, model: nn.Module) -> nn.Module:
        """The model inside DDP and torch.compile."""
        return wrapping.unwrap(model)

    def keep(self, **things: Any) -> None:
        """Puts each thing's state dict in the checkpoints, and loads it now if there is one to load."""
        self._epochs.keep(things)

    def save(self, name: str) -> None:
        """Also keeps this epoch's checkpoint as `name`.pt, for as long as the trial's best is kept."""
        if not _CHECKPOINT_NAME.fullmatch(name) or name.lower() == "best":
            raise ValueError(
                f"trial.save({name!r}): the name becomes a file's. Use letters, digits, _ and -, "
                "and not best, which is the scored checkpoint"
            )
        self._epochs.save(name)

    def shard(self, loader: Iterable[Any], even: bool = True) -> Any:
        """This rank's share. `even` pads it to equal steps for training; pass False for validation."""
        epochs = self._epochs
        return sharding.shard(loader, self._dist_context, even, self._job.seed, lambda: epochs.current)

    def gather(self, value: Any) -> Any:
        """All ranks' tensors or lists joined end to end; of any other value, a list with each rank's."""
        return self._dist_context.gather(value)
