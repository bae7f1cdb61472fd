"""Undoes what a trial changes in its process, so that the next trial finds it as the first did."""

import builtins
import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from tune.system.environment import set_environment
from tune.system.sources import is_users
from tune.trial.compat import accelerate, matplotlib, mlflow, stdlib, wandb
from tune.trial.compat import torch as torch_compat
from tune.trial.switches import read_switches, restore_switches

log = logging.getLogger("tune.trial")

Undo = Callable[[], object]
_SIGNALS = signal.valid_signals()


@contextlib.contextmanager
def isolated(threads: int, left: list[str]) -> Iterator[None]:
    """Adds to `left` whatever could not be put back.

    The compiler's settings and NumPy's are context variables: run the trainable in a copy of the context.
    """
    switches = read_switches()
    undos = [(name, part()) for name, part in _PARTS.items()]
    torch.set_num_threads(threads)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name, undo in undos:
            try:
                undo()
            except Exception:
                log.exception("%s could not be put back", name)
                left.append(name)
        left += [f"torch's {name}" for name in restore_switches(switches)]


def _global_hooks() -> Undo:
    before = [(table, dict(table)) for table in torch_compat.global_hook_tables()]
    return lambda: _refill(before)


def _replaced_functions() -> Undo:
    """Such as a `print` that only rank 0 may use. A library's own replacements stay."""
    owners = (builtins, torch, nn, nn.functional, nn.init, nn.Module, torch.Tensor)
    before = [(owner, dict(vars(owner))) for owner in owners]

    def undo() -> None:
        for owner, members in before:
            for name, member in members.items():
                now = vars(owner).get(name)
                if now is not member and is_users(getattr(getattr(now, "__code__", None), "co_filename", "")):
                    setattr(owner, name, member)

    return undo


def _logging() -> Undo:
    def read(logger: logging.Logger) -> tuple[Any, ...]:
        return logger.level, logger.propagate, logger.disabled, [*logger.handlers], [*logger.filters]

    before, imported = {logger: read(logger) for logger in stdlib.all_loggers()}, set(sys.modules)
    disabled = stdlib.disabled_log_level()

    def undo() -> None:
        for logger in stdlib.all_loggers():
            old = before.get(logger) or read(logging.Logger(""))
            package = logger.name.partition(".")[0]
            if read(logger) == old or (package not in imported and _is_library(package)):
                continue  # a library sets its loggers up only once, on import
            for handler in set(logger.handlers) - set(old[3]):
                with contextlib.suppress(OSError, ValueError):
                    handler.close()
            logger.level, logger.propagate, logger.disabled, logger.handlers, logger.filters = old
        logging.disable(disabled)  # which also clears the loggers' caches of levels

    return undo


def _is_library(package: str) -> bool:
    return package in sys.modules and not is_users(getattr(sys.modules[package], "__file__", None))


def _signals() -> Undo:
    before = {kind: signal.getsignal(kind) for kind in _SIGNALS}

    def undo() -> None:
        if signal.getsignal(signal.SIGALRM) != before[signal.SIGALRM]:
            signal.alarm(0)
        for kind, handler in before.items():
            if signal.getsignal(kind) != handler:
                signal.signal(kind, signal.SIG_DFL if handler is None else handler)

    return undo


def _interpreter() -> Undo:
    members = {name: getattr(sys, name) for name in ("stdout", "stderr", "excepthook")} | {
        "argv": [*sys.argv]
    }
    collecting, start_method = gc.isenabled(), multiprocessing.get_start_method(allow_none=True)

    def undo() -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # it may be the user's own class, or closed
                stream.flush()
        vars(sys).update(members)
        multiprocessing.set_start_method(start_method, force=True)
        if collecting:
            gc.enable()

    return undo


def _environment() -> Undo:
    before = dict(os.environ)

    def undo() -> None:
        changed = {name for name, _ in before.items() ^ os.environ.items()}
        set_environment({name: before.get(name) for name in changed})

    return undo


def _refill(pairs: Iterable[tuple[dict[Any, Any], dict[Any, Any]]]) -> None:
    for table, content in pairs:
        table.clear()
        table.update(content)


# In the order in which they are undone: W&B and MLflow change the streams and the environment as they do.
_PARTS: dict[str, Callable[[], Undo]] = {
    "the W&B run": wandb.save_state,
    "MLflow's settings": mlflow.save_state,
    "Accelerate's state": accelerate.save_state,
    "pyplot": matplotlib.save_state,
    "the compiler's state": torch_compat.save_compiler_state,
    "torch's global hooks": _global_hooks,
    "replaced functions": _replaced_functions,
    "logging": _logging,
    "signal handlers": _signals,
    "the interpreter's settings": _interpreter,
    "the environment": _environment,
}
