"""What scripts do when they run alone: made harmless inside a trial, or named as what to change."""

import argparse
import contextlib
import os
import re
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tune.system.environment import environment
from tune.trial.compat.mlflow import redirecting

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
}
_start_group, _end_group = dist.init_process_group, dist.destroy_process_group
# Each file that torch.save has written in this process, and the trial that did.
_savers: dict[Path, int] = {}


class PortingError(RuntimeError):
    pass


def call(train: Callable[..., Any], params: Any, trial: Any) -> None:
    """A script's `sys.exit(0)` is a return."""
    try:
        train(params, trial)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise


def hint_for(error: str) -> str:
    """A sentence to put after an error that ported scripts often meet, or nothing."""
    for pattern, hint in _HINTS.items():
        if found := re.search(pattern, error):
            return f". {found.expand(hint)}"
    return ""


@contextlib.contextmanager
def watching_import(name: str) -> Iterator[list[str]]:
    """Yields warnings. A module that trains or exits is stopped at that point."""
    warnings: list[str] = []
    parse = argparse.ArgumentParser.parse_known_args
    advice = f"Move that {_GUARD}, and start train(params, trial) with args = trial.args(parser)"

    def parse_known_args(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        if args is None:
            place = f"{_caller()} parses arguments when it is imported"
            warnings.append(f"{place}, so they are the defaults, and never a trial's. {advice}.")
            with mock.patch.object(parser, "error", side_effect=PortingError(f"{place}. {advice}")):
                return parse(parser, [], namespace)
        return parse(parser, args, namespace)

    def refuse_step(*_: Any) -> None:
        raise PortingError(
            f"{name} trains when it is imported. Move the training into train(params, trial), and the "
            f"script's own start {_GUARD}"
        )

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", parse_known_args),
        register_optimizer_step_pre_hook(refuse_step),
        _without_own_groups(),
        redirecting(None, say=lambda text: None),
    ):
        try:
            yield warnings
        except SystemExit:
            raise PortingError(f"{name} calls sys.exit when it is imported. Move that {_GUARD}") from None


@contextlib.contextmanager
def sharing_the_process_group() -> Iterator[None]:
    """The workers' group outlives the trial, so a script's own start and end of it do nothing."""
    had_one = dist.is_initialized()
    try:
        with _without_own_groups():
            yield
    finally:
        if dist.is_initialized() and not had_one:
            _end_group()


def as_under_torchrun(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Ray sets these variables for its workers. One worker outside Ray gets them here."""
    alone = {"RANK": "0", "LOCAL_RANK": str(device.index or 0), "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    return environment({name: value for name, value in alone.items() if name not in os.environ})


def watching_saves(number: int, say: Callable[[str], None]) -> contextlib.AbstractContextManager[Any]:
    """Warns of a file that two trials write. A script that also resumes from it would spoil the sweep."""

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, str | Path) and _savers.setdefault(Path(f).absolute(), number) != number:
            say(
                f"Several trials write {f}. They overwrite each other, and one that loads it starts from "
                "another's weights. Remove the save and the load, or use trial.folder."
            )
        torch.serialization.save(obj, f, *args, **kwargs)

    return mock.patch.object(torch, "save", save)


def _without_own_groups() -> contextlib.AbstractContextManager[Any]:
    return mock.patch.multiple(dist, init_process_group=_join_group, destroy_process_group=_leave_group)


def _join_group(*_: Any, **__: Any) -> None:
    if not dist.is_initialized():  # outside Ray there is one worker, and no group yet
        _start_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def _leave_group(group: Any = None) -> None:
    if group is not None and group is not dist.group.WORLD:
        _end_group(group)


def _caller() -> str:
    frame = next(
        f for f in traceback.extract_stack()[::-1] if f.filename not in (__file__, argparse.__file__)
    )
    return f"{frame.filename}:{frame.lineno}"
