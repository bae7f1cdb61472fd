"""Patches of the Hugging Face `Trainer`, and uses of its private names."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from transformers import Trainer, set_seed

from tune.compat.patching import patched
from tune.system.sources import stack

# How the names of the Trainer's own timings end. It does not mark them in any other way.
TIMINGS = ("_runtime", "_per_second", "_preparation_time")

Wrapper = Callable[..., Any]


def trainer_under_construction() -> Trainer:
    """The Trainer that calls `on_init_end`. A callback is never given it, and needs it to resume."""
    owners = (frame.f_locals.get("self") for frame in stack(inspect.currentframe()))
    return next(owner for owner in owners if isinstance(owner, Trainer))


def intercept(trainer: Trainer, *, train: Wrapper, evaluate: Wrapper, begin: Wrapper, end: Wrapper) -> None:
    """Wraps four of this trainer's steps. Each wrapper is given the plain step, and then its arguments."""
    # No event can choose the checkpoint to resume from.
    trainer.train = partial(train, trainer.train)
    # No event comes after an evaluation's effects on the scheduler and the best metric.
    trainer._maybe_log_save_evaluate = partial(evaluate, trainer._maybe_log_save_evaluate)
    # The weights must be loaded before any callback is told of the start or the end, as in a plain Trainer.
    handler = trainer.callback_handler
    handler.on_train_begin = partial(begin, handler.on_train_begin)
    handler.on_train_end = partial(end, handler.on_train_end)


def seed_training_loader(trainer: Trainer) -> None:
    """Sets the Trainer's seed each time it makes its loader, which takes its order from the present seed."""
    seed, make = trainer.args.seed, trainer.get_train_dataloader

    def get_train_dataloader() -> Any:
        set_seed(seed)
        return make()

    trainer.get_train_dataloader = get_train_dataloader


def resuming_without_weights(trainer: Trainer) -> AbstractContextManager[None]:
    """Lets the Trainer resume from a folder that has only its state. It would refuse one with no weights."""
    return patched(trainer, _load_from_checkpoint=lambda *_, **__: None)
