"""A trial's log, files and checkpoints, as far as they lie inside its sweep's folder."""

import mimetypes
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aiohttp import web

from tune.analysis.choice import chosen_checkpoint, with_files
from tune.storage.integrity import is_whole
from tune.storage.layout import is_our_weights
from tune.storage.record import Record
from tune.storage.trials import TrialState

_MOST_LISTED, _END_OF_LOG = 1000, 2**16
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = (".txt", ".log", ".csv", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".md", ".py", ".html", ".svg")


def inside(sweep: Path, relative: str) -> Path | None:
    """The file at this path in the sweep's folder, if it is a trial's, and no link leads out of there."""
    try:
        path, root = (sweep / relative).resolve(), sweep.resolve()
        is_ours = any(path.is_relative_to(root / place) for place in ("trials", "reruns/trials"))
        return path if is_ours and path.is_file() else None
    except (OSError, ValueError, RuntimeError):  # too long, a null byte, or a loop of links
        return None


def checkpoints_of(record: Record, trial: TrialState) -> dict[str, Path]:
    kept = chosen_checkpoint(record)
    return record.checkpoints(trial) | ({"best": kept.path} if kept and kept.trial is trial else {})


def describe(record: Record, trial: TrialState) -> dict[str, Any]:
    """For the trial's page: the end of its log, and each file's name, path in the sweep and size."""
    root, folder = record.folder.path, record.folder.trial(trial.number)
    named = {f"{name}.pt": path for name, path in checkpoints_of(record, trial).items()}
    own, run = with_files(record, trial)
    home = own.folder.trial(run.number)
    for top in (home.best_files, own.files_of(run), home.adapter, home.repeats):
        for parent, _, names in os.walk(top):
            paths = (Path(parent, name) for name in sorted(names)[: max(0, _MOST_LISTED - len(named))])
            named |= {path.relative_to(home.path).as_posix(): path for path in paths}
    files, log = [], ""
    for name, path in named.items():
        if found := inside(root, relative := path.relative_to(root).as_posix()):
            files.append((name, quote(os.fsencode(relative)), found.stat().st_size))
    if found := inside(root, str(folder.log)):
        with found.open("rb") as file:
            file.seek(max(0, found.stat().st_size - _END_OF_LOG))
            log = file.read().decode(errors="replace")
    return {"files": files, "is_cut": len(named) >= _MOST_LISTED, "log": log}


def response(path: Path | None, name: str | None = None) -> web.FileResponse:
    """Text and pictures are shown, and all else is saved. None of it runs in the browser."""
    if path is None:
        raise web.HTTPNotFound(text="There is no such file. Only the best trials keep their checkpoints.")
    if is_our_weights(path) and not is_whole(path):
        raise web.HTTPGone(text=f"{path.name} is damaged.")
    kind = mimetypes.guess_type(path.name)[0] or ""
    headers = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-cache"}
    if kind in _IMAGES or path.suffix in _TEXTS:
        headers["Content-Type"] = kind if kind in _IMAGES else "text/plain; charset=utf-8"
    else:
        headers["Content-Type"] = "application/octet-stream"
        headers["Content-Disposition"] = (
            f"attachment; filename*=UTF-8''{quote(os.fsencode(name or path.name))}"
        )
    return web.FileResponse(path, headers=headers)
