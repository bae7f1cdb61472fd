"""Sets a warm process up for one trial, and undoes what the trial changed in it."""

import contextlib
import faulthandler
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch


@contextlib.contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Without this, a switch that one trial flips would change the results of the next."""
    cudnn = torch.backends.cudnn
    flags = cudnn.benchmark, cudnn.deterministic
    settings = [
        (torch.set_num_threads, torch.get_num_threads()),
        (torch.set_default_dtype, torch.get_default_dtype()),
        (torch.set_grad_enabled, torch.is_grad_enabled()),
        (torch.set_anomaly_enabled, torch.is_anomaly_enabled()),
    ]
    deterministic, precision = torch.are_deterministic_algorithms_enabled(), _matmul_precision()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        for restore, value in settings:
            restore(value)  # type: ignore[operator]
        cudnn.benchmark, cudnn.deterministic = flags
        # These two only when changed: the first imports the compiler, the second has side effects.
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        if precision is not None and _matmul_precision() != precision:
            torch.set_float32_matmul_precision(precision)


def _matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for each backend, through torch's newer interface
        return None


@contextlib.contextmanager
def logging_to(path: Path, rank: int) -> Iterator[None]:
    """Adds timestamped lines to the trial's log: ours, and those of the user's loggers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter(f"%(asctime)s {f'[rank {rank}] ' if rank else ''}%(message)s"))
    logging.getLogger("tune").setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        with contextlib.suppress(OSError):  # a full disk is reported by the checkpoint or the journal
            handler.close()


@contextlib.contextmanager
def printing_to(path: Path, hang_after: float | None = None) -> Iterator[None]:
    """Sends all output to the trial's log, also that of C code and child processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _flush()
    before = os.dup(1), os.dup(2)
    with path.open("ab", buffering=0) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        if hang_after is not None:
            # Shows where a trial hangs before the driver ends it. Works even if it holds the GIL.
            faulthandler.dump_traceback_later(max(hang_after, 0.001), file=log)
        try:
            yield
        finally:
            if hang_after is not None:
                faulthandler.cancel_dump_traceback_later()
            _flush()
            for descriptor, original in enumerate(before, 1):
                os.dup2(original, descriptor)
                os.close(original)


def _flush() -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
