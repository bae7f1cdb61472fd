"""Gets a trained model, and an input for it, out of a trainable: it is run up to its first forward pass."""

import contextlib
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from tune.protocol import STOP, Decision, Job, Message
from tune.scoring import scored_model
from tune.trial.compat.mlflow import redirecting
from tune.trial.compat.torch import sharing_the_process_group
from tune.trial.devices import choose_device
from tune.trial.distributed import DistContext, start_lone_group
from tune.trial.epochs import Epochs, Halted
from tune.trial.importing import load_trainable
from tune.trial.params import WatchedParams
from tune.trial.porting import as_under_torchrun, call
from tune.trial.seeds import seed_everything
from tune.trial.trial import Trial


class Call(NamedTuple):
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Called(BaseException):
    """Unwinds the trainable before it has trained a step or scored a batch."""


class _OneEpoch:
    def send(self, message: Message) -> None:
        pass

    def decision(self) -> Decision:
        return STOP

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
        contextlib.chdir(job.workdir),
        torch.compiler.set_stance("force_eager"),
        as_under_torchrun(dist_context, job.torchrun),
        sharing_the_process_group(start_lone_group),
        redirecting(None, say=lambda text: None),
    ):
        train = load_trainable(job.trainable, job.workdir)
        for attempt in (replace(job, evaluating=True), job):
            seed_everything(job.seed)
            try:
                params = WatchedParams(job.params)
                call(train, params, _Watched(attempt, dist_context, params))
            except _Called as called:
                return called.args[0]
            except Halted:
                pass
    raise ValueError("the trainable never called a model that it gave to trial.keep")
