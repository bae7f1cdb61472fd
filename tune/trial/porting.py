"""What scripts do when they run alone: made harmless inside a trial, or named as what to change."""

import argparse
import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tune.tracking.guest import hosting

_GUARD = 'under `if __name__ == "__main__":`'
_HINTS = {
    r"DataParallel' object has no attribute '(\w+)'": r"Write trial.unwrap(model).\1",
    r"object has no attribute 'module'": "With one worker there is no DDP wrapper. Write trial.unwrap(model)",
    r"'WatchedParams' object has no attribute '(\w+)'": r'params is a dict: write params["\1"], or take '
    "args = trial.args(parser)",
    r"'(WatchedParams|Trial)' object is not|'Trial' object has no attribute": "A trainable is called as "
    "train(params, trial). Make the model and the data inside it",
    r"KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE)'": "Use trial.device, trial.rank and trial.world_size",
    r"Default process group has not been initialized": "Use trial.prepare, trial.rank and trial.gather",
}
_start_group, _end_group = dist.init_process_group, dist.destroy_process_group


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
    parse = argparse.ArgumentParser.parse_args
    advice = f"Move that {_GUARD}, and start train(params, trial) with args = trial.args(parser)"

    def parse_args(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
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
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_args),
        register_optimizer_step_pre_hook(refuse_step),
        sharing_the_process_group(),
        hosting(None, say=lambda text: None),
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
        with mock.patch.multiple(dist, init_process_group=_join_group, destroy_process_group=_leave_group):
            yield
    finally:
        if dist.is_initialized() and not had_one:
            _end_group()


def _join_group(*_: Any, **__: Any) -> None:
    if not dist.is_initialized():  # outside Ray there is one worker, and no group yet
        _start_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def _leave_group(group: Any = None) -> None:
    if group is not None and group is not dist.group.WORLD:
        _end_group(group)


def _caller() -> str:
    frame = inspect.getframeinfo(sys._getframe(2), context=0)
    return f"{frame.filename}:{frame.lineno}"
