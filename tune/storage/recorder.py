"""Writes a sweep folder. First the journal, then the files that follow from it."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from tune.storage import checkpoints, frozen, script_files
from tune.storage.events import Closed, Ended, Event, Launched, Replaced, Restarted, Started, Trained
from tune.storage.explanations import why_stopped
from tune.storage.integrity import trust
from tune.storage.journal import storable_values
from tune.storage.layout import TrialFolder
from tune.storage.record import Record
from tune.storage.trials import Training, TrialState
from tune.system.files import PARTIAL_SUFFIX, replace_text
from tune.system.redaction import redact_log

_END_OF_LOG = 2**14


class Recorder:
    """Only for the holder of the folder's driver lock."""

    def __init__(self, record: Record, listener: Callable[[Event], None] = lambda event: None) -> None:
        self.record = record
        self._listener = listener

    @property
    def is_behind(self) -> bool:
        """Whether something that was written is not safe yet. In a folder, all is safe at once."""
        return False

    def write(self, *events: Event) -> None:
        self.record.journal.append(events)
        for event in events:
            self._apply(event)

    def write_summary(self, summary: Mapping[str, Any], wait: bool = True) -> None:
        """With `wait`, it and all other files are safe on return."""
        replace_text(self.record.folder.summary, json.dumps(summary, indent=1) + "\n")

    def flush(self) -> None:
        """Waits until all that was written is safe, and in the journal."""

    def tidy(self) -> None:
        """Finishes whatever a crash left half done. No trial may be running."""
        for trial in self.record.state.trials:
            self.put_away(trial, write_metrics=not trial.finished)
        for partial in self.record.folder.frozen.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink(missing_ok=True)

    def _apply(self, event: Event) -> None:
        self.record.state.apply(event)
        self._follow(event)
        self._listener(event)

    def _displaced(self) -> list[TrialState]:
        """The trials that the latest end may have pushed out of those that keep their checkpoints."""
        state, keep = self.record.state, self.record.config.checkpoints.keep
        pushed = state.ranked[keep : keep + 1] + [state.trials[number] for number in state.left_front]
        if state.option_of and state.finished:  # it may have been the best of its option
            pushed += [trial for trial in state.ranked if trial.option == state.finished[-1].option][1:2]
        return [trial for trial in pushed if not self.record.keeps(trial)]

    def _follow(self, event: Event) -> None:
        record, state, folder = self.record, self.record.state, self.record.folder
        match event:
            case Launched():
                folder.summary.unlink(missing_ok=True)
                self.tidy()
            case Started(number, _, from_start):
                own = record.folder_of(state.trials[number])
                own.path.mkdir(parents=True, exist_ok=True)
                own.metrics.unlink(missing_ok=True)
                checkpoints.withdraw(own, state.trials[number].training)
                if from_start and not state.trials[number].training.epochs:
                    script_files.discard(own)
                elif not from_start:
                    script_files.withdraw(own)
            case Restarted(number, repeat):
                training = state.trials[number].trainings[repeat]
                own = record.folder_of(state.trials[number], training)
                _set_aside(own, training, bool(record.config.command))
                TrialFolder(own.path, state.trials[number].restarts).new_steps.touch()
            case Replaced(number, repeat):
                trial = state.trials[number]
                _keep_one_version(record.folder_of(trial, trial.trainings[repeat]))
                if trial.status != "running":
                    self.put_away(trial)
            case Trained(number):
                trial = state.trials[number]
                trust(record.folder_of(trial).epoch_checkpoint(event.epoch))
                checkpoints.drop_superseded(record.folder_of(trial), trial.training)
            case Ended(number):
                self.put_away(state.trials[number])
                for displaced in self._displaced():
                    for training in displaced.trainings:
                        self._discard(record.folder_of(displaced, training), training)
                frozen.drop_unused(folder)
            case Closed():
                for trial in state.unfinished.values():
                    self.put_away(trial)
                frozen.drop_unused(folder)

    def _discard(self, folder: TrialFolder, training: Training) -> None:
        checkpoints.discard(folder, training)
        if self.record.config.command:  # its checkpoints are among its files
            script_files.discard(folder)

    def put_away(self, trial: TrialState, write_metrics: bool = True) -> None:
        """Brings the files of a trial that is not running in line with the record."""
        kept = self.record.keeps(trial)
        may_go_on = not trial.finished or trial.status == "failed"
        for training in trial.trainings:
            folder = self.record.folder_of(trial, training)
            if write_metrics:
                redact_log(folder.log)  # a worker that was killed has not done so
            if self.record.config.command:
                script_files.close(folder)
            _keep_one_version(folder)
            if self.record.config.command:
                best = training.running_score.best_epoch
                script_files.publish(folder, best, may_go_on=may_go_on and kept and not training.complete)
            if kept:
                checkpoints.publish(folder, training, resumable=may_go_on and not training.complete)
            else:
                self._discard(folder, training)
            if training.epochs and (write_metrics or not folder.metrics.exists()):
                folder.path.mkdir(parents=True, exist_ok=True)
                rows = ({"epoch": e.epoch, "values": storable_values(e.values)} for e in training.epochs)
                replace_text(folder.metrics, "".join(json.dumps(row) + "\n" for row in rows))
        if stopped := why_stopped(trial):
            _log_once(self.record.folder.trial(trial.number).log, stopped)


def _log_once(log: Path, sentence: str) -> None:
    """Adds a line to a trial's log, in the worker's format, unless it is there from an earlier launch."""
    log.parent.mkdir(parents=True, exist_ok=True)
    line = f"{sentence}\n".encode(errors="backslashreplace")
    with log.open("a+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(line) - _END_OF_LOG))
        if line not in (end := file.read()):
            now = datetime.now().isoformat(" ", "milliseconds").replace(".", ",")
            # A progress bar leaves its line open.
            file.write(b"\n" * (end[-1:] not in b"\n") + f"{now} ".encode() + line)


def _set_aside(folder: TrialFolder, training: Training, is_command: bool) -> None:
    """A trial that starts again must find its folder as empty as it did the first time."""
    checkpoints.publish(folder, training, resumable=True)
    checkpoints.withdraw(folder, training)
    folder.files.mkdir(parents=True, exist_ok=True)
    folder.files.rename(folder.earlier_files)
    if is_command:
        folder.saved.mkdir(exist_ok=True)  # so that the new one is dropped, should this training stand
        for path, aside in folder.set_aside.items():
            with contextlib.suppress(FileNotFoundError):
                path.rename(aside)


def _keep_one_version(folder: TrialFolder) -> None:
    """Puts the files of the recorded training in their places, and removes those of any other."""
    if folder.earlier_files.exists():  # it was not trained again as far as it had come
        for path, aside in folder.set_aside.items():
            if aside.exists():
                shutil.rmtree(path, ignore_errors=True)
                aside.rename(path)
        shutil.rmtree(folder.files, ignore_errors=True)
        folder.earlier_files.rename(folder.files)
        with contextlib.suppress(OSError):
            folder.files.rmdir()
    if folder.new_steps.exists():
        folder.new_steps.replace(folder.steps)
        if not folder.steps.stat().st_size:
            folder.steps.unlink()
    for path in folder.of_all_versions():
        if path != folder.working_checkpoints:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
