"""One launch of a sweep, from the plan on the screen to the summary on disk."""

import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tune.command import exit_with_children
from tune.driver.opening import Opened
from tune.driver.presenting import present
from tune.driver.programme import Programme
from tune.driver.referee import DISK_FULL, Referee
from tune.driver.signals import Signals
from tune.errors import InputError, SweepError
from tune.files import is_disk_full
from tune.record.recorder import Recorder
from tune.search.endings import Ending
from tune.terminal.view import View
from tune.tracking.registrar import register
from tune.tracking.tracker import Tracker


@dataclass
class Launching:
    """What an engine is given. It calls `begin` once it knows that it can train."""

    opened: Opened
    referee: Referee
    tracker: Tracker
    view: View
    # Guards the referee and the record, which the engine's thread changes and the main thread shows.
    lock: threading.RLock = field(default_factory=threading.RLock)
    begun: bool = False
    closed: bool = False

    def begin(self) -> None:
        self.tracker.check()
        with self.lock:
            if not self.closed:
                self.opened.commit()
                self.begun = True
                self.referee.open(self.opened.launch.time)
                self.tracker.follow(self.opened.record.folder)


class Engine(Protocol):
    """Runs the referee's jobs: on Ray, or in this process."""

    def run(self, launching: Launching) -> None: ...

    def interrupt(self) -> None:
        """Called from a signal handler. Makes `run` return soon."""


def conduct(
    opened: Opened,
    engine: Engine,
    view: View,
    *,
    retry_failed: bool = False,
    options: Mapping[str, Any] | None = None,
    owns_process: bool = False,
) -> int:
    """Returns the exit code."""
    record = opened.record
    recorder = opened.make_recorder(record, view.show_event)
    if record.space.confirm or record.space.audit:
        referee: Referee = Programme(
            recorder, opened.launch.workdir, view.warn, retry_failed, view.show_rerun, opened.mlflow_uri
        )
    else:
        referee = Referee(
            recorder, opened.launch.workdir, view.warn, retry_failed, options, opened.mlflow_uri
        )
    view.show_plan(record, opened.resumed, opened.notes, opened.warnings)

    def give_up(kind: int) -> None:
        view.restore_cursor()
        if owns_process:
            exit_with_children(128 + kind)
        raise KeyboardInterrupt

    def hurried() -> bool:
        return signals.received is not None

    tracker = Tracker(record, opened.mlflow_uri, view.warn, must_answer=not opened.resumed)
    with tracker, Signals(engine.interrupt, give_up) as signals:
        launching = Launching(opened, referee, tracker, view)
        surprise = _run(engine, launching)
        with launching.lock:
            launching.closed = True
            if signals.received:
                referee.ending = Ending("interrupted", f"Stopped by {signal.Signals(signals.received).name}.")
            _close(launching, recorder)
        findings = present(record, view.warn)
        tracker.finish(hurried)
        _write_summary(recorder, view)
        model = register(record, opened.mlflow_uri, view.note, view.warn, hurried=hurried)
        view.show_ending(record, opened.mlflow_uri, findings, model)
    if surprise is not None:
        raise surprise
    if record.state.status == "interrupted" and signals.received:
        return 128 + signals.received
    return 0 if record.state.status == "completed" else 1


def _run(engine: Engine, launching: Launching) -> BaseException | None:
    """Returns an error that is not ours to explain, to be raised once the record is closed."""
    referee = launching.referee
    try:
        if referee.demand():
            engine.run(launching)
        else:
            launching.begin()
    except KeyboardInterrupt:
        referee.ending = Ending("interrupted")
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) and not launching.begun:
            raise
        if is_disk_full(error):
            referee.ending = DISK_FULL
        elif isinstance(error, InputError | SweepError):
            referee.ending = Ending("failed", str(error))
        else:
            referee.ending = Ending("failed", f"{type(error).__name__}: {error}")
            return error
    return None


def _close(launching: Launching, recorder: Recorder) -> None:
    record = recorder.record
    # An error or a signal may have come between an event's line and its effect.
    record.reload()
    try:
        launching.referee.close()
    except OSError as error:
        if not is_disk_full(error):
            raise
        launching.referee.ending = DISK_FULL
        record.state.abandon()
        record.state.status, record.state.reason = DISK_FULL.status, DISK_FULL.reason
    # Written before MLflow is waited for, and again afterwards with the ids of its runs.
    _write_summary(recorder, None)


def _write_summary(recorder: Recorder, view: View | None) -> None:
    try:
        recorder.write_summary()
    except OSError as error:
        if view is not None:
            view.warn(f"{recorder.record.folder.summary} could not be written: {error.strerror}.")
