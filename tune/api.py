"""`tune.run`: a sweep from Python or a notebook."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tune.backends.ray.backend import RayBackend
from tune.driver.run import run_sweep
from tune.driver.setup import Request, Source, open_sweep
from tune.reporting.view import View
from tune.results import Result, load
from tune.system.invocation import is_interactive


def run(
    space: Source | Callable[..., Any] | None = None,
    *,
    resume: str | Path | None = None,
    retry_failed: bool = False,
    verbosity: int = 1,
    **overrides: Any,
) -> Result:
    """Run a sweep to its end, and return its results.

    It uses the Ray that this process has initialised, if there is one. In a notebook or another interactive
    Python, the Ray that it starts stays for the next call.

    Args:
        space: A space file's path or name, or a mapping with the same keys. May be left out with `resume`.
            Its `trainable` may be a function, also one from a notebook's cell. A function alone is a space
            whose other keys are in `overrides`.
        resume: The folder or URI of a sweep to continue, or "last".
        retry_failed: On a resume, run each failed trial's parameters again as a new trial.
        verbosity: 0 prints only warnings and the result, 1 also the progress, and 2 also every epoch.
        **overrides: Keys of the space to replace, by dotted path, as in `trials=40` or `**{"params.width":
            64}`.

    Raises:
        InputError: The space or an argument is wrong.
        KeyboardInterrupt: After Ctrl-C, once the sweep has shut down cleanly and can be resumed.

    Example:
        print(tune.run("lr.yaml", trials=8).best.params)
    """
    view, backend = View(verbosity), RayBackend(keep_ray=is_interactive())
    source = {"trainable": space} if callable(space) else space
    if callable(overrides.get("trainable")):
        overrides["trainable"] = _named(overrides["trainable"], view)
    if isinstance(source, Mapping) and callable(source.get("trainable")):
        source = {**source, "trainable": overrides.get("trainable") or _named(source["trainable"], view)}
    try:
        with open_sweep(Request("sweep", source, overrides=overrides, resume=resume)) as handle:
            code = run_sweep(handle, backend, view, retry_failed=retry_failed)
    finally:
        backend.release()
    if code > 128:
        raise KeyboardInterrupt
    return load(handle.record.folder.path)


def _named(function: Callable[..., Any], view: View) -> str:
    from tune.checkpoint.resume.fingerprints import digests_of
    from tune.packaging.cells import as_trainable

    trainable, folder = as_trainable(function, Path.cwd(), digests_of)
    if folder is not None:
        size = sum(path.stat().st_size for path in folder.glob("*.*")) // 1000 + 1
        view.note(
            f"The function and the variables that it uses are stored in {folder.relative_to(Path.cwd())} "
            f"({size:,} kB).\nTo resume or evaluate this sweep later, keep that folder. To resume it with "
            'an edited function, call tune.run as now, with resume="last".'
        )
    return trainable
