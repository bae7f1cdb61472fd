"""Hyperparameter sweeps for PyTorch. `docs/python.md` lists the public names.

The modules here are the commands, and the packages are the stages that a sweep passes. Each package imports
only those below it in `docs/architecture.md`, which also says where to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tune.errors import InputError

if TYPE_CHECKING:
    from tune.api import run
    from tune.checkpoint.snapshot import read_checkpoint
    from tune.loop import fit
    from tune.protocol.messages import Decision
    from tune.results import Result, load
    from tune.search.samplers.base import Sampler
    from tune.search.schedulers.base import Scheduler
    from tune.trial.caching import cache
    from tune.trial.trial import Trial

__all__ = [
    "Decision",
    "InputError",
    "Result",
    "Sampler",
    "Scheduler",
    "Trial",
    "cache",
    "fit",
    "load",
    "read_checkpoint",
    "run",
]

# Imported on first use, so that reading a space file pays for neither torch nor Ray.
_HOMES = {
    "run": "tune.api",
    "cache": "tune.trial.caching",
    "fit": "tune.loop",
    "load": "tune.results",
    "Result": "tune.results",
    "Trial": "tune.trial.trial",
    "read_checkpoint": "tune.checkpoint.snapshot",
    "Decision": "tune.protocol.messages",
    "Sampler": "tune.search.samplers.base",
    "Scheduler": "tune.search.schedulers.base",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
