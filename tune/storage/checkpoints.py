"""Brings a trial's checkpoint files in line with the record. Safe to interrupt, and to repeat."""

import os
import shutil
from pathlib import Path

from tune.storage.integrity import is_whole
from tune.storage.layout import TrialFolder, is_working_checkpoint
from tune.storage.trials import Training
from tune.system.files import PARTIAL_SUFFIX, replacing, sync_folder


def existing(folder: TrialFolder, training: Training, going_on: bool) -> dict[str, Path]:
    """The trial's whole checkpoints by name. A running trial's are still under their epochs' numbers."""
    found = {}
    for name, epoch in training.checkpoint_epochs.items():
        named, numbered = folder.checkpoint(name), folder.epoch_checkpoint(epoch)
        # The driver of a sweep in a bucket is ahead of the journal, so the name may be a later epoch's.
        if (training.complete or not going_on) and is_whole(named):
            found[name] = named
        elif is_whole(numbered):
            found[name] = numbered
    return found


def way_back(folder: TrialFolder, training: Training) -> int | None:
    """The latest epoch that a training can go on from. None also if a named checkpoint is lost."""
    whole = {epoch for epoch in training.needed_epochs if is_whole(folder.epoch_checkpoint(epoch))}
    named = training.needed_epochs.intersection(training.checkpoint_epochs.values())
    return max(whole, default=None) if named <= whole else None


def trial_of(checkpoint: Path) -> TrialFolder:
    """The folder of the trial that one of `existing` belongs to."""
    return TrialFolder(checkpoint.parents[is_working_checkpoint(checkpoint)])


def drop_superseded(folder: TrialFolder, training: Training) -> None:
    """For a running trial. Its worker may be ahead of the record, so later epochs' files stay."""
    needed = training.needed_epochs
    for path in folder.working_checkpoints.glob("[0-9]*.pt"):
        if int(path.stem) not in needed and int(path.stem) <= len(training.epochs):
            path.unlink()


def publish(folder: TrialFolder, training: Training, resumable: bool) -> None:
    """For a trial that is not running: names its checkpoints, and drops those that nothing needs."""
    for name, epoch in training.checkpoint_epochs.items():
        numbered, named = folder.epoch_checkpoint(epoch), folder.checkpoint(name)
        if numbered.exists() and not is_whole(named):
            _link(numbered, named)
        elif resumable and not is_whole(numbered) and is_whole(named):
            numbered.parent.mkdir(exist_ok=True)
            _link(named, numbered)
    _keep_only(folder, {*map(folder.epoch_checkpoint, training.needed_epochs if resumable else ())})


def withdraw(folder: TrialFolder, training: Training) -> None:
    """For a trial that goes on: the names will soon belong to other epochs."""
    for name in training.checkpoint_epochs:
        folder.checkpoint(name).unlink(missing_ok=True)
    shutil.rmtree(folder.adapter, ignore_errors=True)


def discard(folder: TrialFolder, training: Training) -> None:
    withdraw(folder, training)
    _keep_only(folder, set())
    folder.frozen_list.unlink(missing_ok=True)


def _keep_only(folder: TrialFolder, needed: set[Path]) -> None:
    if not needed:
        shutil.rmtree(folder.working_checkpoints, ignore_errors=True)
    for path in [*folder.working_checkpoints.glob("*"), *folder.path.glob(f".*{PARTIAL_SUFFIX}")]:
        if path not in needed:
            path.unlink(missing_ok=True)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
        sync_folder(target.parent)
    except OSError:  # a file system without hard links, or a damaged file in the way
        with source.open("rb") as original, replacing(target) as copy:
            shutil.copyfileobj(original, copy)
