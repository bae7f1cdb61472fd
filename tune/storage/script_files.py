"""What a command has saved, and the folders that are made from that.

A running trial keeps each version of a file that it may still need in `saved/`, under a name that is never
used again. Each rank has an index there, which is replaced in one step. So after a crash, and on the far side
of a transfer, the index describes a state that the command once had on disk. `files/` and `best/` follow
from it.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tune.storage.integrity import read_sealed, sealed
from tune.storage.layout import REMOVED, TrialFolder
from tune.system.files import PARTIAL_SUFFIX, link_or_copy, replace_text

# What a command has logged to MLflow: its parameters and tags, and its artifacts.
LOGGED_RUN, LOGGED_ARTIFACTS = "run.json", "artifacts"


class Evaluated(NamedTuple):
    """One of a command's evaluations."""

    # From 0, among all that it has made.
    position: int
    # 0 before training, and None past the trial's last.
    epoch: int | None
    value: float


@dataclass
class SavedFile:
    """One version of one of a command's files."""

    # "folder" for ${trial.folder}, "work" for a relative path, and "mlflow" for what it has logged there.
    root: str
    name: str
    # Its name in `saved/`. A symbolic link has none, but a target.
    stored: str | None
    size: int = 0
    modified: int = 0
    target: str | None = None
    # The command has not replaced or removed it.
    is_current: bool = True
    # It grows, or shows progress.
    is_log: bool = False
    # It is a log, or was written only before training. So it is not of any one evaluation.
    is_general: bool = False
    # The evaluation that it was saved with, and the last one before it was written.
    saved_with: Evaluated | None = None
    saved_after: Evaluated | None = None

    @property
    def path(self) -> str:
        """Its place in `files/`."""
        return self.name.replace("../", "_parent/")


@dataclass
class Index:
    """One rank's files. Of the versions of one name, the earlier come first."""

    files: list[SavedFile] = field(default_factory=list)
    # For each epoch that may be the best, the position of the evaluation that gives its value.
    scored: dict[int, int] = field(default_factory=dict)
    # The name in `saved/` of the list of evaluations, from which a resume rebuilds the curve.
    evaluations: str | None = None
    # The root and name of each folder that it made before it trained.
    folders: list[list[str]] = field(default_factory=list)
    # What the worker has learnt of when the command saves.
    habits: dict[str, Any] = field(default_factory=dict)


def index_path(folder: TrialFolder, rank: int) -> Path:
    return folder.saved / f"index-{rank}.json"


def is_index(path: Path) -> bool:
    return path.name.startswith("index-")


def write_index(folder: TrialFolder, rank: int, index: Index) -> None:
    # Not synced, since the command's own files are not. A resume checks that they are whole.
    partial = folder.work / f"index-{rank}{PARTIAL_SUFFIX}"
    partial.write_text(sealed(json.dumps(vars(index) | {"files": [*map(vars, index.files)]})))
    partial.replace(index_path(folder, rank))


def read_indexes(folder: TrialFolder) -> dict[int, Index]:
    """By rank. None at all if one is damaged."""
    indexes = {}
    try:
        for path in sorted(folder.saved.glob("index-*.json")):
            data = read_sealed(path)
            files = [_saved_file(**entry) for entry in data["files"]]
            scored = {int(epoch): position for epoch, position in data["scored"].items()}
            data |= {"files": files, "scored": scored}
            indexes[int(path.stem.removeprefix("index-"))] = Index(**data)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return indexes


def _saved_file(saved_with: Any, saved_after: Any, **fields: Any) -> SavedFile:
    saved_with, saved_after = (one and Evaluated(*one) for one in (saved_with, saved_after))
    return SavedFile(**fields, saved_with=saved_with, saved_after=saved_after)


def can_go_on(folder: TrialFolder) -> bool:
    """Whether the command has saved something, and all of that is still there."""
    indexes = read_indexes(folder)
    current = [file for index in indexes.values() for file in index.files if file.is_current and file.stored]
    try:
        sizes = [(folder.saved / str(file.stored)).stat().st_size for file in current]
        is_whole = all(size >= file.size for size, file in zip(sizes, current, strict=True))
        return (
            not all(file.is_log for file in current)
            and is_whole
            and (folder.saved / str(indexes[0].evaluations)).exists()
        )
    except (OSError, KeyError):
        return False


def place(folder: TrialFolder, file: SavedFile, path: Path, as_copy: bool = False) -> None:
    """Puts a version at a path, with the time that it had: commands pick their newest checkpoint by that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if file.target is not None:
        path.symlink_to(file.target)
        return
    (shutil.copy2 if as_copy else link_or_copy)(folder.saved / str(file.stored), path)
    if (status := path.stat()).st_size == file.size and status.st_mtime_ns != file.modified:
        os.utime(path, ns=(file.modified, file.modified))


@dataclass
class FilesOfScore:
    """How a trial's files relate to its score. `files.json` holds it."""

    epoch: int | None = None
    # False if there are only logs.
    has_saves: bool = True
    # What was saved with the scored evaluation.
    scored: list[str] = field(default_factory=list)
    # For each other kind of file: its name, "with" or "after" an evaluation, and that one's epoch and value.
    others: list[tuple[str, str, int | None, float]] = field(default_factory=list)


def files_of_score(folder: TrialFolder) -> FilesOfScore:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return FilesOfScore(**read_sealed(folder.files_of_score))
    return FilesOfScore()


def close(folder: TrialFolder) -> None:
    """Removes the workspace. A worker that is still running can then commit no more."""
    _remove(folder.work)


def publish(folder: TrialFolder, best_epoch: int | None, may_go_on: bool) -> None:
    """For a trial that is not running. It can be repeated."""
    if indexes := read_indexes(folder):
        versions = [file for index in indexes.values() for file in index.files]
        _fill(folder, folder.logged, {file.name: file for file in versions if file.root == "mlflow"})
        versions = [file for file in versions if file.root != "mlflow"]
        current = _by_path(file for file in versions if file.is_current)
        _fill(folder, folder.files, current)
        position = next(iter(indexes.values())).scored.get(best_epoch or 0)
        scored = _by_path(file for file in versions[::-1] if _is_saved_with(file, position))
        later = {
            path
            for path, file in current.items()
            if _is_later(file, position) and file is not scored.get(path)
        }
        is_apart = scored and (later or not all(file.is_current for file in scored.values()))
        kinds = {*map(kind_of, scored)}
        best = {p: file for p, file in current.items() if p not in later and kind_of(p) not in kinds} | scored
        _fill(folder, folder.best_files, best if is_apart else {})
        described = FilesOfScore(
            best_epoch,
            not all(file.is_log for file in current.values()),
            sorted(scored),
            _others(current, scored) if position is not None else [],
        )
        replace_text(folder.files_of_score, sealed(json.dumps(asdict(described))))
    if not may_go_on:
        _remove(folder.saved)


def withdraw(folder: TrialFolder) -> None:
    """For a trial that goes on: another epoch may soon be its best."""
    folder.files_of_score.unlink(missing_ok=True)
    shutil.rmtree(folder.best_files, ignore_errors=True)


def discard(folder: TrialFolder) -> None:
    withdraw(folder)
    _remove(folder.saved)
    shutil.rmtree(folder.files, ignore_errors=True)


def kind_of(name: str) -> str:
    """What the names of a file's versions have in common, as `epoch_#.pt`."""
    return re.sub(r"\d+(?:[.-]\d+)*", "#", name)


def _is_saved_with(file: SavedFile, position: int | None) -> bool:
    return not file.is_general and file.saved_with is not None and file.saved_with.position == position


def _is_later(file: SavedFile, position: int | None) -> bool:
    evaluation = file.saved_with or file.saved_after
    return (
        not file.is_general
        and evaluation is not None
        and position is not None
        and evaluation.position >= position
    )


def _others(
    current: Mapping[str, SavedFile], scored: Mapping[str, SavedFile]
) -> list[tuple[str, str, int | None, float]]:
    """The newest of each kind that the scored evaluation did not save, with the largest first."""
    kinds, newest = {*map(kind_of, scored)}, dict[str, SavedFile]()
    for path, file in current.items():
        if not file.is_general and file.stored and kind_of(path) not in kinds:
            newest[kind_of(path)] = max(file, newest.get(kind_of(path), file), key=lambda one: one.modified)
    return [
        (file.path, "with" if file.saved_with else "after", evaluation.epoch, evaluation.value)
        for file in sorted(newest.values(), key=lambda file: -file.size)
        if (evaluation := file.saved_with or file.saved_after)
    ]


def _by_path(files: Iterable[SavedFile]) -> dict[str, SavedFile]:
    """Of one name's versions, the last counts. A relative path makes way for the same in ${trial.folder}."""
    named = {(file.root, file.path): file for file in files}
    return {
        f"_relative/{path}" if root == "work" and ("folder", path) in named else path: file
        for (root, path), file in named.items()
    }


def _fill(folder: TrialFolder, target: Path, files: Mapping[str, SavedFile]) -> None:
    shutil.rmtree(target, ignore_errors=True)
    for path, file in files.items():
        with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError):
            place(folder, file, target / path)


def _remove(folder: Path) -> None:
    """At one stroke, or a crash would leave an index without its files."""
    gone = folder.with_name(REMOVED)
    shutil.rmtree(gone, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(gone), ignore_errors=True)
