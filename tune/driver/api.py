"""`tune.run`: a sweep from Python or a notebook."""

from pathlib import Path
from typing import Any

from tune.driver.conduct import conduct
from tune.driver.on_ray import RayEngine
from tune.driver.opening import Request, Source, open_sweep
from tune.results import Result, load
from tune.terminal.view import View


def run(
    space: Source | None = None,
    *,
    resume: str | Path | None = None,
    retry_failed: bool = False,
    verbosity: int = 1,
    **overrides: Any,
) -> Result:
    """Runs a sweep. `space` is a file, a name or a mapping; `overrides` set its keys by dotted path."""
    engine = RayEngine()
    try:
        with open_sweep(Request("sweep", space, overrides=overrides, resume=resume)) as opened:
            code = conduct(opened, engine, View(verbosity), retry_failed=retry_failed)
    finally:
        engine.release()
    if code > 128:
        raise KeyboardInterrupt
    return load(opened.record.folder.path)
