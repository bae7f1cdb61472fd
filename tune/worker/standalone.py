"""Lets a standalone script run as a trial: makes its habits harmless, or says what to change."""

import argparse
import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tune.compat import mlflow as own_mlflow
from tune.compat import stdlib
from tune.compat import torch as torch_compat
from tune.distributed.context import ON_LOOPBACK, TORCHRUN_VARIABLES, DistContext
from tune.errors import PortingError
from tune.system.environment import environment

_GUARD = 'under `if __name__ == "__main__":`'
_HINTS = {
    r"DataParallel' object has no attribute '(\w+)'": r"Write trial.unwrap(model).\1",
    r"object has no attribute 'module'": "With one worker there is no DDP wrapper. Write trial.unwrap(model)",
    r"'WatchedParams' object has no attribute '(\w+)'": r'params is a dict: write params["\1"], or take '
    "args = trial.args(parser)",
    r"'(WatchedParams|Trial)' object is not|'Trial' object has no attribute": "A trainable is called as "
    "train(params, trial). Make the model and the data inside it",
    r'ckpt_path="best".*ModelCheckpoint': "Write trainer.test(model, ...), under `if trial.evaluating:`",
    r"Default process group has not been initialized": "Use trial.prepare, trial.rank and trial.gather",
    r"has no attribute '_cuda_|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs": "This worker has no "
    "GPU, so use trial.device. If the script turns to CUDA because RANK is set, write `torchrun: false` in "
    "the space file or torchrun=false after the command. That leaves RANK unset on one worker",
    r"Ray has not been (started yet|initialized)": "A trial's process has no connection to Ray. For code "
    "that calls Ray itself, write `warm: false` in the space file",
    r"KeyError: '(RANK|LOCAL_RANK|WORLD_SIZE)'": r"`torchrun: false` leaves \1 unset. Use trial.rank, "
    "trial.world_size and trial.device",
}


def call(train: Callable[..., Any], params: Any, trial: Any) -> Any:
    """A script's `sys.exit(0)` is a return."""
    try:
        return train(params, trial)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise
    return None


def is_pruned(error: BaseException) -> bool:
    """Whether it is how an Optuna objective gives its trial up."""
    return "optuna" in sys.modules and isinstance(error, sys.modules["optuna"].TrialPruned)


def hint_for(error: str) -> str:
    """A sentence to put after an error that ported scripts often meet, or nothing."""
    for pattern, hint in _HINTS.items():
        if found := re.search(pattern, error):
            return found.expand(hint)
    return ""


@contextlib.contextmanager
def watching_import(name: str, start_group: Callable[[], None]) -> Iterator[list[str]]:
    """Yields warnings. A module that trains or exits is stopped at that point."""
    warnings: list[str] = []
    advice = f"Move that {_GUARD}, and start train(params, trial) with args = trial.args(parser)"

    def on_parse() -> PortingError:
        place = f"{_caller()} parses arguments when it is imported"
        warnings.append(f"{place}, so they are the defaults, and never a trial's. {advice}.")
        return PortingError(f"{place}. {advice}")

    def refuse_step(*_: Any) -> None:
        raise PortingError(
            f"{name} trains when it is imported. Move the training into train(params, trial), and the "
            f"script's own start {_GUARD}"
        )

    with (
        stdlib.hiding_command_line(on_parse),
        register_optimizer_step_pre_hook(refuse_step),
        torch_compat.sharing_the_process_group(start_group),
        own_mlflow.redirecting(own_mlflow.Attempt()),
    ):
        try:
            yield warnings
        except SystemExit:
            raise PortingError(f"{name} calls sys.exit when it is imported. Move that {_GUARD}") from None


def as_under_torchrun(dist_context: DistContext, wanted: bool) -> contextlib.AbstractContextManager[None]:
    """Sets torchrun's variables where Ray has not. If they are not `wanted`, a lone worker has none."""
    if not wanted and dist_context.size == 1:
        return environment({**dict.fromkeys(TORCHRUN_VARIABLES), **ON_LOOPBACK})
    device = dist_context.device
    # Without LOCAL_RANK, a Hugging Face Trainer would spread over every GPU that it sees, from cuda:0.
    alone = {"RANK": "0", "LOCAL_RANK": str(device.index or 0), "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    if device.type == "cpu" and torch.cuda.is_available():
        alone["ACCELERATE_TORCH_DEVICE"] = "cpu"  # or it would take a GPU all the same
    unset = {name: value for name, value in alone.items() if name not in os.environ}
    return environment(unset | ON_LOOPBACK if dist_context.size == 1 else unset)


def _caller() -> str:
    ours = (__file__, stdlib.__file__, argparse.__file__)
    frame = next(frame for frame in traceback.extract_stack()[::-1] if frame.filename not in ours)
    return f"{frame.filename}:{frame.lineno}"
