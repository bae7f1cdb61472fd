"""Which of a sweep's files belong on which MLflow run.

Checkpoints go only at its end, since until then better trials may replace them.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tune.analysis.choice import Checkpoint, chosen_checkpoint, chosen_trial, with_files
from tune.config.lint import credentials_in
from tune.storage.checkpoints import trial_of
from tune.storage.explanations import why_stopped
from tune.storage.frozen import needed_by
from tune.storage.record import Record
from tune.storage.script_files import LOGGED_ARTIFACTS, LOGGED_RUN, files_of_score
from tune.storage.trials import TrialState
from tune.system.redaction import redact, redact_data
from tune.tracking.names import checksum
from tune.tracking.runs import Run, Runs, role_of
from tune.tracking.uploads import FileSet, Source

# Set on a trial's run last, so a run that has it is complete up to that point.
SYNCED = "tune.synced"
_CHECKPOINTS = "tune.checkpoints"
_LONGEST_LOG = 2**21
_checkpoint_set = partial(FileSet, "checkpoints", _CHECKPOINTS)


def of_sweep(record: Record, parent: Run) -> Iterator[FileSet]:
    folder, launches = record.folder, len(record.header.launches)
    given = [folder.space, folder.header]
    yield FileSet("space", "tune.uploaded", str(launches), lambda: _shown(record, given), are_ours=True)
    if record.state.status == "running":
        return
    if folder.description.exists():
        files = [folder.report, folder.table, folder.best_space, folder.next_space]
        written = [path for path in files if path.exists()]
        times = str([path.stat().st_mtime_ns for path in written])
        yield FileSet(
            "report", "tune.presented", checksum(times), lambda: _shown(record, written), are_ours=True
        )
    best, kept = chosen_trial(record), chosen_checkpoint(record)
    mark, found = None, {}
    if best is not None:
        text = json.dumps(redact_data(best.params), indent=2)
        yield FileSet("params", "tune.params", str(best.number), lambda: {"best_params.json": lambda: text})
    if kept:
        mark, found = _mark_of(kept.trial, kept), {"best.pt": kept.path}
    if not _has_the_only_copy(record, parent):
        yield _checkpoint_set(mark, lambda: found, replaces=["best.pt"])


def rest_of_model(record: Record, runs: Runs, parent: Run) -> Iterator[FileSet]:
    """What makes the winner's `best.pt` whole: its adapter, or else its frozen weights."""
    best, kept = chosen_trial(record), chosen_checkpoint(record)
    if best is None or record.state.status == "running" or _has_the_only_copy(record, parent):
        return
    folder = trial_of(kept.path) if kept else record.folder.trial(best.number)

    def files() -> dict[str, Source]:
        if folder.adapter.exists():
            return _tree(folder.adapter, "adapter")
        there = set()
        with suppress(Exception):  # Then all are uploaded, and each says what is wrong.
            there = {Path(stored.path).stem for stored in runs.artifacts(parent).list_artifacts("frozen")}
        return _by_name([record.frozen.file(digest) for digest in needed_by(folder) - there], "frozen/")

    mark = f"{_mark_of(best, kept)}/{folder.adapter.exists()}" if folder.frozen_list.exists() else None
    yield FileSet("model", "tune.rest_of_model", mark, files, replaces=["adapter"])


def of_trial(record: Record, trial: TrialState, mark: str) -> Iterator[FileSet]:
    """Its log and its own files, then its checkpoints."""
    folder = record.folder.trial(trial.number)

    def files() -> dict[str, Source]:
        found = {} if record.config.command else _tree(record.files_of(trial), "files")
        if folder.log.exists() or why_stopped(trial):
            found["log.txt"] = lambda: redact(_log_text(folder.log, why_stopped(trial)))
        return found

    yield FileSet("files", SYNCED, mark, files)
    if record.state.status != "running" and not _has_lost(record, trial):
        yield _checkpoints(record, trial)
    if record.state.status != "running" and (folder.logged / LOGGED_ARTIFACTS).is_dir():
        logged = _tree(folder.logged / LOGGED_ARTIFACTS, "")
        logged = {name.removeprefix("/"): path for name, path in logged.items()}
        yield FileSet("own artifacts", "tune.logged", mark, lambda: logged)


def logged_by(record: Record, trial: TrialState) -> tuple[dict[str, str], dict[str, str]]:
    """The parameters and tags that a command has given MLflow, and a tag on which epoch its files are of."""
    folder, logged = record.folder.trial(trial.number), {"params": {}, "tags": dict[str, str]()}
    own, run = with_files(record, trial)
    with suppress(OSError, ValueError):
        logged = json.loads((folder.logged / LOGGED_RUN).read_bytes())
    described = files_of_score(own.folder.trial(run.number))
    notes = [f"from its run on seed {run.seed}"] * (run is not trial)
    notes += [f"{', '.join(described.scored[:20])}: saved with the scored epoch"] * bool(described.scored)
    notes += [
        f"{name}: saved {how} epoch {epoch}, which scored {value:g}"
        for name, how, epoch, value in described.others[:20]
    ]
    return logged["params"], logged["tags"] | ({"files": "; ".join(notes)} if notes else {})


def _has_lost(record: Record, trial: TrialState) -> bool:
    """Whether the folder lacks checkpoints that no better trial displaced. Then MLflow's copies must stay."""
    if not record.keeps(trial):
        return False
    if record.config.command:
        return not record.files_of(trial).is_dir()
    return bool(record.lost_epochs(trial))


def _has_the_only_copy(record: Record, parent: Run) -> bool:
    best = chosen_trial(record)
    return best is not None and parent.tags.get(_CHECKPOINTS) == _mark_of(best) and _has_lost(record, best)


def _mark_of(winner: TrialState, kept: Checkpoint | None = None) -> str:
    return f"{role_of(winner)}/{len(winner.epochs)}" + (f"/{kept.seed}" if kept and kept.run else "")


def _checkpoints(record: Record, trial: TrialState) -> FileSet:
    # An interrupted trial's checkpoint is for resuming, which needs only the sweep folder.
    is_wanted = trial.finished or trial is record.state.best
    if record.config.command:  # Its files hold its checkpoints, so they come and go as those do.
        # Those of the scored epoch take the place of what the command has overwritten them with.
        own, run = with_files(record, trial)
        files, best = own.files_of(run), own.folder.trial(run.number).best_files
        seed = "" if run is trial else f"/{run.seed}"
        mark = f"{trial.status}/{len(trial.epochs)}{seed}" if is_wanted and files.is_dir() else None
        return _checkpoint_set(
            mark, lambda: _tree(files, "files") | _tree(best, "files") if mark else {}, replaces=["files"]
        )
    found = {f"{name}.pt": path for name, path in record.checkpoints(trial).items() if is_wanted}
    ours = [f"{name}.pt" for name in {"best", *trial.trainings[0].checkpoint_epochs}]
    return _checkpoint_set(str(len(trial.epochs)) if found else None, lambda: found, replaces=ours)


def _shown(record: Record, paths: list[Path]) -> dict[str, Source]:
    """Of a space that holds a credential, MLflow gets a copy without it."""
    spaces = [path for path in paths if path.suffix == ".yaml"] if credentials_in(record.config) else []
    copies = {path.name: partial(redact, path.read_text(encoding="utf-8")) for path in spaces}
    return {**_by_name(paths), **copies}


def _by_name(paths: list[Path], prefix: str = "") -> dict[str, Source]:
    return {prefix + path.name: path for path in paths}


def _tree(folder: Path, name: str) -> dict[str, Source]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {f"{name}/{path.relative_to(folder).as_posix()}": path for path in files}


def _log_text(log: Path, stopped: str | None) -> str:
    """The driver adds the sentence on a stop after it has recorded the stop, so the file may lack it."""
    text = ""
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LONGEST_LOG))
        text = file.read().decode(errors="replace")
    return f"{text}\n{stopped}\n".lstrip("\n") if stopped and stopped not in text else text
