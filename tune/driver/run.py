"""One launch of a sweep, from the plan on the screen to the summary on disk."""

import contextlib
import signal
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tune.analysis.choice import summary_of
from tune.cluster.slurm.job import current_job
from tune.cluster.slurm.requeue import REASONS, JobWatch
from tune.driver.controller import Controller
from tune.driver.jobs import JobSettings
from tune.driver.reports import present
from tune.driver.reruns import RerunTrials
from tune.driver.search import Search
from tune.driver.setup import SweepHandle
from tune.driver.signals import Signals
from tune.errors import InputError, SweepError
from tune.reporting.view import View
from tune.search.stop_reasons import DISK_FULL, StopReason
from tune.storage.events import Checked, Ended, Event, Saved, Trained
from tune.storage.recorder import Recorder
from tune.storage.reruns import Reruns
from tune.system.files import is_disk_full
from tune.system.process import exit_with_children
from tune.tracking.registry import register
from tune.tracking.tracker import Tracker

_SECONDS_FOR_SLURM_TO_SIGNAL = 10


@dataclass
class RunContext:
    """What a backend is given. It calls `begin` once it knows that it can train."""

    handle: SweepHandle
    controller: Controller
    tracker: Tracker
    view: View
    # Guards the controller and the record, which the backend's thread changes and the main thread shows.
    lock: threading.RLock = field(default_factory=threading.RLock)
    begun: bool = False
    closed: bool = False
    # A signal to all of a job's processes may end a trial before it reaches this one. That is no failure.
    before_early_end: Callable[[], None] = lambda: None

    def begin(self) -> None:
        self.controller.search.algorithms.load_plugins()
        self.tracker.check()
        with self.lock:
            if not self.closed:
                self.handle.commit()
                self.begun = True
                self.view.keep_warnings(self.handle.record.folder)
                self.controller.search.open(self.handle.launch.time, self.handle.requests)
                self.tracker.follow(self.handle.record.folder)


class Backend(Protocol):
    """Runs the controller's jobs: on Ray, in this process, or as a simulation."""

    def run(self, context: RunContext) -> None: ...

    def interrupt(self) -> None:
        """Called from a signal handler. Makes `run` return soon."""


def run_sweep(
    handle: SweepHandle,
    backend: Backend,
    view: View,
    *,
    retry_failed: bool = False,
    options: Mapping[str, Any] | None = None,
    owns_process: bool = False,
) -> int:
    """Returns the exit code."""
    record = handle.record
    advanced = threading.Event()

    def on_event(event: Event) -> None:
        if _is_progress(event):
            advanced.set()
        view.show_event(event)

    def on_rerun(reruns: Reruns, event: Event) -> None:
        if _is_progress(event):
            advanced.set()
        view.show_rerun(reruns, event)

    recorder = handle.make_recorder(record, on_event)
    settings = JobSettings(handle.launch.workdir, options or {}, handle.mlflow_uri, handle.project)
    search = Search(recorder, settings, view.warn, retry_failed)
    has_reruns = record.config.confirm or record.config.audit
    later = RerunTrials(search, view.warn, retry_failed, on_rerun) if has_reruns else None
    controller = Controller(search, later)
    view.show_plan(record, handle.resumed, handle.notes, handle.warnings)

    def give_up(kind: int) -> None:
        view.restore_cursor()
        if owns_process:
            exit_with_children(128 + kind)
        raise KeyboardInterrupt

    def hurried() -> bool:
        return signals.received is not None

    def before_early_end() -> None:
        if hurried() or (watch and watch.check()):
            controller.stop_reason = StopReason("interrupted")

    # Only the main thread can take the signal by which the watch stops the sweep.
    job = current_job() if threading.current_thread() is threading.main_thread() else None
    watch = JobWatch(job, view.warn) if job else None
    tracker = Tracker(record, handle.mlflow_uri, view.warn, must_answer=not handle.resumed)
    with tracker, Signals(backend.interrupt, give_up, patient=job is not None) as signals:
        context = RunContext(handle, controller, tracker, view, before_early_end=before_early_end)
        surprise = _run(backend, context, watch)
        # A preemption may reach the other nodes alone, and then shows here as some error.
        if watch and controller.stop_reason and controller.stop_reason.immediate and watch.check():
            surprise, signals.received = None, signals.received or signal.SIGTERM
        with context.lock:
            context.closed = True
            if signals.received:
                reason = f"Stopped by {signal.Signals(signals.received).name}."
                controller.stop_reason = StopReason(
                    "interrupted", REASONS[watch.cause] if watch and watch.cause else reason
                )
            _close(context, recorder)
        findings = present(record, view.warn)
        tracker.finish(view.progress, hurried)
        _write_summary(recorder, view)
        model = register(record, handle.mlflow_uri, view.note, view.warn, hurried=hurried)
        view.show_ending(record, handle.mlflow_uri, findings, model)
        if watch and signals.received == signal.SIGTERM:
            seen, stuck = signals.count, handle.resumed and not advanced.is_set()
            if watch.requeue(lambda text: view.say([text]), handle.resumes, stuck):
                # Else the job's script would go on to its next line.
                signals.wait_for_more(seen, _SECONDS_FOR_SLURM_TO_SIGNAL)
            else:
                for trial in record.state.unfinished.values() if stuck else ():
                    if trial.restarted_in or search.resuming.awaits_check(trial):
                        view.warn(f"Trial {trial.number} got no further. {search.resuming.advice(trial)}")
                view.note("Unless Slurm requeues the job itself, resume the sweep in a new job.")
            if watch.job_is_ending and not owns_process:
                # The caller would wait for a Ray that Slurm has ended, until it is killed too.
                exit_with_children(128 + signal.SIGTERM)
    if surprise is not None:
        raise surprise
    if record.state.status == "interrupted" and signals.received:
        return 128 + signals.received
    return 0 if record.state.status == "completed" else 1


def _is_progress(event: Event) -> bool:
    if isinstance(event, Saved):
        return event.is_progress
    if isinstance(event, Checked):
        return event.passed
    return isinstance(event, Trained) or (isinstance(event, Ended) and event.status != "interrupted")


def _run(backend: Backend, context: RunContext, watch: JobWatch | None) -> BaseException | None:
    """Returns an error that is not ours to explain, to be raised once the record is closed."""
    controller = context.controller
    try:
        if _has_work(controller):
            with watch.watching() if watch else contextlib.nullcontext():
                backend.run(context)
        else:
            context.begin()
    except KeyboardInterrupt:
        controller.stop_reason = StopReason("interrupted")
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) and not context.begun:
            raise
        if is_disk_full(error):
            controller.stop_reason = DISK_FULL
        elif isinstance(error, InputError | SweepError):
            controller.stop_reason = StopReason("failed", str(error))
        else:
            controller.stop_reason = StopReason("failed", f"{type(error).__name__}: {error}")
            return error
    return None


def _has_work(controller: Controller) -> bool:
    """A plug-in is not asked yet: it may import Ray, which reads its settings then."""
    controller.search.check_budget()
    paused = any(trial.paused for trial in controller.record.state.unfinished.values())
    return (paused and controller.stop_reason is None) or controller.num_ready() > 0


def _close(context: RunContext, recorder: Recorder) -> None:
    record = recorder.record
    reason = context.controller.stop_reason
    if recorder.is_behind and reason and reason.status == "interrupted":
        context.view.note("Waiting for the last uploads. A second signal gives up their epochs.")
    try:
        try:
            recorder.flush()
        finally:
            # An error or a signal may have come between an event's line and its effect.
            record.reload()
        context.controller.close()
    except OSError as error:
        if not is_disk_full(error):
            raise
        context.controller.stop_reason = DISK_FULL
        record.state.abandon()
        record.state.status, record.state.reason = DISK_FULL.status, DISK_FULL.reason
    # Written before MLflow is waited for, and again afterwards with the ids of its runs.
    _write_summary(recorder, None)


def _write_summary(recorder: Recorder, view: View | None) -> None:
    try:
        recorder.write_summary(summary_of(recorder.record))
    except OSError as error:
        if view is not None:
            view.warn(f"{recorder.record.folder.summary} could not be written: {error.strerror}.")
