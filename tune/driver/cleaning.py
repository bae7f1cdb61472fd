"""Removes the checkpoints that a sweep needs neither as its result nor to resume."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tune.analysis.choice import chosen_checkpoint, chosen_trial, owed, summary_of, with_files
from tune.analysis.confirmation import wanted_for_confirmation
from tune.reporting.listing import bytes_in
from tune.storage import frozen
from tune.storage.driving import driving
from tune.storage.layout import TrialFolder
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState
from tune.tracking.copies import artifact_folders


def removable(record: Record, warn: Callable[[str], None]) -> dict[Path, int]:
    """Each file or folder that `clean` would remove, with its bytes."""
    state, reruns = record.state, Reruns(record)
    chosen, kept = chosen_trial(record, reruns), chosen_checkpoint(record, reruns)
    # A resume would train the search's best and the front again if their checkpoints were gone.
    results = [chosen, *(state.front if state.objective.others else state.leaders(1))]
    results += [ranked[0] for ranked in state.ranked_by_option().values()]
    needed = {trial.number for trial in results if trial} | state.unfinished.keys()
    is_decided = state.status == "completed" and not owed(record, reruns)
    if not is_decided:  # any finalist may yet be the chosen one
        needed |= {rerun.trial for rerun in wanted_for_confirmation(record.config, state)}
    paths = [path for trial in state.trials if trial.number not in needed for path in _weights(record, trial)]
    if is_decided:
        used = kept and kept.run
        if chosen and (run := with_files(record, chosen)[1]) is not chosen:
            used = run
        unused = (run for run in reruns.state.finished if not (used and used.number == run.number))
        paths += [path for run in unused for path in _weights(reruns, run)]
    paths += _frozen_only_for(record, paths)
    for number, folder in artifact_folders(record, warn).items():
        trial = state.trials[number]
        if record.config.command:  # its `files/` have no other copy in MLflow
            paths += [folder / "files"] * (number not in needed)
        elif number not in needed or not record.lost_epochs(trial):  # else MLflow has the only copy
            paths += [folder / f"{name}.pt" for name in trial.trainings[0].checkpoint_epochs]
    return {path: bytes_in(path) for path in paths if path.exists()}


def clean(record: Record, warn: Callable[[str], None]) -> dict[Path, int]:
    """Removes them, and returns what has gone. Raises Busy if the sweep runs."""
    with driving(record.folder) as make_recorder:
        record = Record(record.folder.path)
        record.state.abandon()
        found = removable(record, warn)
        for path in found:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        make_recorder(record, lambda event: None).write_summary(summary_of(record))
    return found


def _weights(record: Record, trial: TrialState) -> Iterator[Path]:
    for training in trial.trainings:
        folder = record.folder_of(trial, training)
        yield from map(folder.checkpoint, training.checkpoint_epochs)
        yield from (folder.working_checkpoints, folder.adapter, folder.frozen_list)
        if record.config.command:  # its checkpoints are among its files
            yield from (folder.files_of_score, folder.best_files, folder.saved, folder.files)


def _frozen_only_for(record: Record, going: list[Path]) -> list[Path]:
    lists = {
        *record.folder.path.glob("**/trials/*/frozen.txt"),
        *record.folder.path.glob("**/repeats/*/frozen.txt"),
    }
    needed = set().union(*(frozen.needed_by(TrialFolder(path.parent)) for path in lists - {*going}))
    return [path for path in record.folder.frozen.glob("*.pt") if path.stem not in needed]
