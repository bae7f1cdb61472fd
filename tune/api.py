"""`tune.run`: a sweep from Python or a notebook."""

from pathlib import Path
from typing import Any

from tune.driver.run import run_sweep
from tune.driver.setup import Request, Source, open_sweep
from tune.executors.ray.executor import RayExecutor
from tune.reporting.view import View
from tune.results import Result, load


def run(
    space: Source | None = None,
    *,
    resume: str | Path | None = None,
    retry_failed: bool = False,
    verbosity: int = 1,
    **overrides: Any,
) -> Result:
    """Runs a sweep. `space` is a file, a name or a mapping; `overrides` set its keys by dotted path."""
    executor = RayExecutor()
    try:
        with open_sweep(Request("sweep", space, overrides=overrides, resume=resume)) as handle:
            code = run_sweep(handle, executor, View(verbosity), retry_failed=retry_failed)
    finally:
        executor.release()
    if code > 128:
        raise KeyboardInterrupt
    return load(handle.record.folder.path)
