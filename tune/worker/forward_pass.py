"""Gets a trained model, and an input for it, out of a trainable: it is run up to its first forward pass."""

import contextlib
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from tune.compat import mlflow as own_mlflow
from tune.compat.torch import sharing_the_process_group
from tune.distributed.context import DistContext, start_lone_group
from tune.protocol.job import Job
from tune.protocol.messages import Channel
from tune.scoring.objective import scored_model
from tune.trial.epochs import Epochs, Halted
from tune.trial.params import WatchedParams
from tune.trial.seeds import seed_everything
from tune.trial.trial import Trial
from tune.worker.devices import choose_device
from tune.worker.importing import load_trainable
from tune.worker.standalone import as_under_torchrun, call


class Call(NamedTuple):
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Called(BaseException):
    """Unwinds the trainable before it has trained a step or scored a batch."""


class _OneEpoch(Channel):
    def halted(self) -> bool:
        return True


class _Watched(Trial):
    def __init__(self, job: Job, dist_context: DistContext, params: WatchedParams) -> None:
        super().__init__(job, dist_context, Epochs(job, dist_context, _OneEpoch()), params)
        self._models: dict[str, nn.Module] = {}

    def keep(self, **things: Any) -> None:
        super().keep(**things)
        for name, thing in things.items():
            if isinstance(thing, nn.Module):
                self._models[name] = self.unwrap(thing)
                # A copy of the model takes its hooks along, and with a bound method this trial too.
                self._models[name].register_forward_pre_hook(lambda *seen: self._see(*seen), with_kwargs=True)

    def _see(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if model is self._models.get(scored_model(self._models, self.metric) or ""):
            self._models.clear()  # so the hooks do nothing from now on
            raise _Called(Call(model, args, kwargs))


def capture(job: Job) -> Call:
    """Tries an evaluation first. A trainable that has no code for one is started on its next epoch."""
    dist_context = DistContext(choose_device("cpu"))
    with (
        contextlib.chdir(job.program.workdir),
        torch.compiler.set_stance("force_eager"),
        as_under_torchrun(dist_context, job.program.torchrun),
        sharing_the_process_group(start_lone_group),
        own_mlflow.redirecting(own_mlflow.Attempt()),
    ):
        train = load_trainable(job.program.trainable, job.program.workdir)
        for attempt in (replace(job, trial=replace(job.trial, evaluating=True)), job):
            seed_everything(job.trial.seed)
            try:
                params = WatchedParams(job.trial.params)
                call(train, params, _Watched(attempt, dist_context, params))
            except _Called as called:
                return called.args[0]
            except Halted:
                pass
    raise ValueError("the trainable never called a model that it gave to trial.keep")
