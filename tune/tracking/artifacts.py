"""Uploads a sweep's files to MLflow.

Checkpoints go only at its end, since until then better trials may replace them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tune.storage.frozen import needed_by
from tune.storage.layout import TrialFolder
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.system.redaction import redact
from tune.tracking.runs import Run, Runs

_UPLOADED = "tune.uploaded"
_CHECKPOINTS = "tune.checkpoints"
_REST = "tune.rest_of_model"
_LONGEST_LOG = 2**21


def sync_parent(runs: Runs, run: Run, record: Record) -> None:
    state, mark = record.state, str(len(record.header.launches))
    if run.tags.get(_UPLOADED) != mark:
        for path in (record.folder.space, record.folder.header):
            runs.client.log_artifact(run.id, str(path))
        runs.log(run, [], {}, {_UPLOADED: mark})
    best = _winner(record)
    if state.status != "running":
        found = record.checkpoints(best) if best else {}
        whose = f"{best.number}/{len(best.epochs)}" if best and "best" in found else None
        _sync_checkpoints(runs, run, {name: found[name] for name in found if name == "best"}, whose)
        if best is not None:
            runs.client.log_dict(run.id, best.params, "best_params.json")


def sync_rest_of_model(runs: Runs, run: Run, record: Record) -> None:
    """Uploads what makes the winner's `best.pt` whole: its adapter, or else its frozen weights."""
    if (best := _winner(record)) is None or record.state.status == "running":
        return
    folder = record.folder.trial(best.number)
    mark = (
        f"{best.number}/{len(best.epochs)}/{folder.adapter.exists()}" if folder.frozen_list.exists() else None
    )
    if run.tags.get(_REST) == mark:
        return
    repository = get_artifact_repository(run.artifact_uri, runs.client.tracking_uri)
    if any(stored.path == "adapter" for stored in repository.list_artifacts()):
        repository.delete_artifacts("adapter")
    if folder.adapter.exists():
        repository.log_artifacts(str(folder.adapter), "adapter")
    else:
        there = {Path(stored.path).stem for stored in repository.list_artifacts("frozen")}
        for digest in sorted(needed_by(folder) - there):
            repository.log_artifact(str(record.frozen.file(digest)), "frozen")
    runs.log(run, [], {}, {_REST: mark})


def _winner(record: Record) -> TrialState | None:
    state = record.state
    return state.best or (state.trials[0] if record.header.kind == "single" and state.trials else None)


def upload_trial_files(runs: Runs, run: Run, folder: TrialFolder, with_files: bool = True) -> None:
    # Not through the client, which would first fetch the whole run.
    repository = get_artifact_repository(run.artifact_uri, runs.client.tracking_uri)
    if folder.log.exists():
        with TemporaryDirectory() as scratch:
            Path(scratch, "log.txt").write_text(redact(_tail(folder.log)), encoding="utf-8")
            repository.log_artifacts(scratch)
    if with_files and folder.files.is_dir():
        repository.log_artifacts(str(folder.files), "files")


def sync_trial_checkpoints(runs: Runs, run: Run, record: Record, trial: TrialState) -> None:
    if record.state.status != "running" and record.config.command:
        files = record.folder.trial(trial.number).files
        is_kept = files.is_dir() and (trial.finished or trial is record.state.best)
        _sync_files(runs, run, files, f"{trial.status}/{len(trial.epochs)}" if is_kept else None)
    elif record.state.status != "running":
        # An interrupted trial's checkpoint is for resuming, which needs only the sweep folder.
        found = record.checkpoints(trial) if trial.finished or trial is record.state.best else {}
        _sync_checkpoints(runs, run, found, str(len(trial.epochs)) if found else None)


def _sync_files(runs: Runs, run: Run, files: Path, mark: str | None) -> None:
    """A command's files hold its checkpoints, so they come and go as those do."""
    if run.tags.get(_CHECKPOINTS) == mark:
        return
    repository = get_artifact_repository(run.artifact_uri, runs.client.tracking_uri)
    if any(stored.path == "files" for stored in repository.list_artifacts()):
        repository.delete_artifacts("files")
    if mark:
        repository.log_artifacts(str(files), "files")
    runs.log(run, [], {}, {_CHECKPOINTS: mark})


def _sync_checkpoints(runs: Runs, run: Run, wanted: dict[str, Path], mark: str | None) -> None:
    if run.tags.get(_CHECKPOINTS) == mark:
        return
    repository = get_artifact_repository(run.artifact_uri, runs.client.tracking_uri)
    for name, path in wanted.items():
        with _named(path, f"{name}.pt") as named:
            repository.log_artifact(str(named))
    for stored in repository.list_artifacts():
        if stored.path.endswith(".pt") and stored.path.removesuffix(".pt") not in wanted:
            repository.delete_artifacts(stored.path)
    runs.log(run, [], {}, {_CHECKPOINTS: mark})


@contextmanager
def _named(path: Path, name: str) -> Iterator[Path]:
    """Yield a link to `path` that is called `name`.

    An artifact takes its file's name, and after a crash a checkpoint is still named for its epoch.
    """
    with TemporaryDirectory() as scratch:
        Path(scratch, name).symlink_to(path)
        yield Path(scratch, name)


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LONGEST_LOG))
        return file.read().decode(errors="replace")
