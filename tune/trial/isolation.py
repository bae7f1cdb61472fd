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
from tune.trial.switches import read_switches, restore_switches

log = logging.getLogger("tune.trial")

Undo = Callable[[], object]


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


def _wandb() -> Undo:
    was_open = getattr(sys.modules.get("wandb"), "run", None)

    def undo() -> None:
        wandb: Any = sys.modules.get("wandb")
        if was_open is None and hasattr(wandb, "teardown"):
            wandb.finish()
            wandb.teardown()  # so that the next run reads its settings anew

    return undo


def _mlflow() -> Undo:
    def read() -> tuple[str | None, str | None]:
        tracking: Any = sys.modules.get("mlflow.tracking")
        if tracking is None:
            return None, None
        return tracking._tracking_service.utils._tracking_uri, tracking.fluent._active_experiment_id

    before = read()

    def undo() -> None:
        if read() != before:
            tracking: Any = sys.modules["mlflow.tracking"]
            tracking.set_tracking_uri(before[0])
            tracking.fluent._active_experiment_id = before[1]

    return undo


def _accelerate() -> Undo:
    def states() -> dict[str, dict[str, Any]]:
        module, names = sys.modules.get("accelerate.state"), ("Partial", "Accelerator", "Gradient")
        return {name: getattr(module, f"{name}State")._shared_state for name in names} if module else {}

    before = {name: dict(state) for name, state in states().items()}
    return lambda: _refill((state, before.get(name, {})) for name, state in states().items())


def _pyplot() -> Undo:
    def figures() -> set[int]:
        return set(pyplot.get_fignums()) if (pyplot := sys.modules.get("matplotlib.pyplot")) else set()

    loaded, open_before = sys.modules.get("matplotlib"), figures()
    # As a plain dict, since asking for the backend would choose one.
    settings = loaded and dict(dict.items(loaded.rcParams))

    def undo() -> None:
        for number in figures() - open_before:
            sys.modules["matplotlib.pyplot"].close(number)
        if matplotlib := sys.modules.get("matplotlib"):
            before = settings or dict(dict.items(matplotlib.rcParamsOrig))
            dict.update(matplotlib.rcParams, {key: before[key] for key in before.keys() - {"backend"}})

    return undo


def _compiler() -> Undo:
    def undo() -> None:
        # It gives up on a function after 8 compilations in a process. The caches on disk stay.
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
            sys.modules["torch._dynamo.eval_frame"]._set_stance(stance or type(_stance())())

    stance = _stance()
    return undo


def _stance() -> Any:
    return getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)


def _global_hooks() -> Undo:
    modules = (sys.modules["torch.nn.modules.module"], sys.modules["torch.optim.optimizer"])
    tables = [table for m in modules for name, table in vars(m).items() if name.startswith("_global_")]
    before = [(table, dict(table)) for table in tables if isinstance(table, dict)]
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
    def loggers() -> list[logging.Logger]:
        named = [*logging.root.manager.loggerDict.values()]
        return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]

    def read(logger: logging.Logger) -> tuple[Any, ...]:
        return logger.level, logger.propagate, logger.disabled, [*logger.handlers], [*logger.filters]

    before, imported = {logger: read(logger) for logger in loggers()}, set(sys.modules)
    disabled = logging.root.manager.disable

    def undo() -> None:
        for logger in loggers():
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
    before = {kind: signal.getsignal(kind) for kind in signal.valid_signals()}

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
    "the W&B run": _wandb,
    "MLflow's settings": _mlflow,
    "Accelerate's state": _accelerate,
    "pyplot": _pyplot,
    "the compiler's state": _compiler,
    "torch's global hooks": _global_hooks,
    "replaced functions": _replaced_functions,
    "logging": _logging,
    "signal handlers": _signals,
    "the interpreter's settings": _interpreter,
    "the environment": _environment,
}
