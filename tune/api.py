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
    """Run a sweep to its end, and return its results.

    It uses the Ray that this process has initialised, if there is one. Workers import the trainable, so it
    must be in a file, not in a notebook's cell.

    Args:
        space: A space file's path or name, or a mapping with the same keys. May be left out with `resume`.
        resume: The folder or URI of a sweep to continue, or "last".
        retry_failed: On a resume, run each failed trial's parameters again as a new trial.
        verbosity: 0 prints only warnings and the result, 1 also the progress, and 2 also every epoch.
        **overrides: Keys of the space to replace, by dotted path, as in `trials=40` or `**{"params.width":
            64}`.

    Raises:
        InputError: The space or an argument is wrong.
        KeyboardInterrupt: After Ctrl-C, once the sweep has shut down cleanly and can be resumed.
    """
    executor = RayExecutor()
    try:
        with open_sweep(Request("sweep", space, overrides=overrides, resume=resume)) as handle:
            code = run_sweep(handle, executor, View(verbosity), retry_failed=retry_failed)
    finally:
        executor.release()
    if code > 128:
        raise KeyboardInterrupt
    return load(handle.record.folder.path)
