"""What a Hugging Face `Trainer` needs, besides its model, optimizer and scheduler, to go on where it was."""

import contextlib
import copy
import dataclasses
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

from tune.checkpoint.checkpointer import LACKS
from tune.frameworks.transformers_compat import TIMINGS, resuming_without_weights
from tune.frameworks.weights import load, same
from tune.trial.seeds import seeded

_LACKING = "no random numbers for the batches that the Trainer has made ahead, inside one of its epochs"


def has_random_batches(trainer: Trainer) -> bool:
    """Whether making a batch draws random numbers, as masking does. If that fails, it is taken to."""

    def next_draws() -> tuple[float, ...]:
        return random.random(), np.random.rand(), torch.rand(1, device="cpu").item()

    loader = trainer.callback_handler.train_dataloader
    with seeded(0):
        untouched = next_draws()
    with seeded(0), contextlib.suppress(Exception):
        loader.collate_fn([*islice(loader.dataset, 2)])
        return next_draws() != untouched
    return True


def capture(trainer: Trainer, random_batches: bool) -> dict[str, Any]:
    """The Trainer's progress, its logs and its callbacks' states, as entries of `trial.state`."""
    progress = dataclasses.replace(trainer.state, log_history=[], stateful_callbacks={})
    return {
        "trainer": dataclasses.asdict(progress),
        "data": {LACKS: _LACKING} if random_batches and (trainer.state.epoch or 0) % 1 else {},
        "log_history": [_repeatable(logs) for logs in trainer.state.log_history],
        "callback_states": {
            name: [callback.state() for callback in callbacks]
            for name, callbacks in _stateful(trainer).items()
        },
    }


@contextlib.contextmanager
def folder_to_resume_from(trainer: Trainer, state: dict[str, Any]) -> Iterator[str]:
    """From it the Trainer finds its place in the data. The weights come through `trial.keep`."""
    on_start = trainer.args.eval_on_start
    # Callbacks would see an evaluation that a trial trained straight through does not have.
    trainer.args.eval_on_start = False
    try:
        with resuming_without_weights(trainer), tempfile.TemporaryDirectory() as folder:
            TrainerState(**state["trainer"]).save_to_json(Path(folder, TRAINER_STATE_NAME))
            yield folder
    finally:
        trainer.args.eval_on_start = on_start


def restore(trainer: Trainer, state: dict[str, Any]) -> None:
    """Restores what the folder and `trial.keep` have not."""
    if "trainer" not in state:
        return
    if weights := state.get("training_weights"):
        load(trainer.model, weights)
    trainer.state.log_history = list(state.get("log_history", []))
    restore_callbacks(trainer, state)
    # The Trainer expects their names here when a callback has it save a checkpoint.
    callbacks = [callback for group in _stateful(trainer).values() for callback in group]
    fresh = TrainerState(stateful_callbacks=[*callbacks, trainer.control])
    trainer.state.stateful_callbacks = fresh.stateful_callbacks


def restore_progress(trainer: Trainer, state: dict[str, Any]) -> None:
    """For an evaluation, whose loss or metrics may depend on the step or on a callback."""
    if "trainer" in state:
        trainer.state = TrainerState(**state["trainer"])
        restore_callbacks(trainer, state)


def restore_callbacks(trainer: Trainer, state: dict[str, Any]) -> None:
    """In place, where the Trainer would make new callbacks and leave the user's own objects behind."""
    # The first format had only the attributes, and one callback of each class.
    first = {name: [{"attributes": values}] for name, values in state.get("callbacks", {}).items()}
    states = copy.deepcopy(state.get("callback_states", first))
    for name, callbacks in _stateful(trainer).items():
        for callback, stored in zip(callbacks, states.get(name, []), strict=False):
            if "callback_states" in state and _needs_making_again(callback, stored):
                vars(callback).update(vars(type(callback).from_state(stored)))
            else:
                for attribute, value in stored.get("attributes", {}).items():
                    setattr(callback, attribute, value)


def _needs_making_again(callback: Any, stored: dict[str, Any]) -> bool:
    """Some hold their state as arguments, or in a form that only their own `from_state` reads."""
    reads_it_itself = type(callback).from_state.__func__ is not ExportableState.from_state.__func__
    return reads_it_itself or not same(callback.state().get("args"), stored.get("args"))


def _stateful(trainer: Trainer) -> dict[str, list[Any]]:
    by_class = defaultdict(list)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, ExportableState):
            by_class[type(callback).__name__].append(callback)
    return by_class


def _repeatable(logs: dict[str, Any]) -> dict[str, Any]:
    """The numbers that a second run would log too."""
    return {k: v for k, v in logs.items() if isinstance(v, int | float) and not k.endswith(TIMINGS)}
