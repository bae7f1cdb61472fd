"""Stops a sweep before its Slurm job ends, and puts the job back in the queue."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from tune.cluster.slurm.job import JobStatus, SlurmJob
from tune.errors import SweepError
from tune.system.invocation import in_notebook

Cause = Literal["time", "preempted", "ended"]

REASONS: dict[Cause, str] = {
    "time": "Stopped before the job's time limit.",
    "preempted": "Stopped, because the job is preempted.",
    "ended": "Stopped, because Slurm is ending the job.",
}
_SHORTEST_MARGIN, _LONGEST_MARGIN = 20, 300
_SECONDS_BETWEEN_QUESTIONS = 20
# For a job that starts a new sweep each time, as when its `output` is wiped with the job.
_MOST_RESTARTS = 100


def stop_time(status: JobStatus) -> float | None:
    """When to stop: a tenth of the job's time before its limit, within bounds."""
    if status.start is None or status.end is None:
        return None
    return status.end - min(max((status.end - status.start) / 10, _SHORTEST_MARGIN), _LONGEST_MARGIN)


def cause_to_stop(status: JobStatus, now: float) -> Cause | None:
    if status.state in ("COMPLETING", "PENDING", "REQUEUED", "CANCELLED", "PREEMPTED", "TIMEOUT"):
        return "ended"
    if status.preempted:
        return "preempted"
    moment = stop_time(status)
    return "time" if moment is not None and now >= moment else None


def why_not_requeue(status: JobStatus, cause: Cause, restarts: int, resumes: bool, stuck: bool) -> str | None:
    """`resumes` says that the command would carry on if run again, and `stuck` that it got no further."""
    if not status.is_batch:
        return "it is not a batch job"
    if not status.may_requeue:
        return "it was submitted without --requeue"
    if not resumes:
        return "without resume=last it would start a new sweep"
    if stuck and cause == "time":
        return "it recorded no epoch in its time. Ask for more --time, or make epochs shorter"
    return f"it has been requeued {restarts} times" if restarts >= _MOST_RESTARTS else None


class JobWatch:
    """Asks Slurm about the job now and then. When it is time to stop, it sends this process SIGTERM."""

    def __init__(self, job: SlurmJob, warn: Callable[[str], None]) -> None:
        self.cause: Cause | None = None
        self.job_is_ending = False
        self._job, self._warn = job, warn
        self._status: JobStatus | None = None
        self._watching = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """SIGTERM must have a handler by now."""
        over = threading.Event()
        thread = threading.Thread(target=self._watch, args=[over], name="slurm", daemon=True)
        # What `sbatch --signal` is mostly told to send ahead of the limit.
        before = signal.signal(signal.SIGUSR1, lambda *_: self._stop("time"))
        self._watching = True
        thread.start()
        try:
            yield
        finally:
            self._watching = False
            over.set()
            if before != signal.SIG_DFL:  # which would end the process while it closes the record
                signal.signal(signal.SIGUSR1, before or signal.SIG_IGN)

    def check(self) -> bool:
        """Asks now. Returns whether the sweep has to stop."""
        if self.cause is None:
            with contextlib.suppress(SweepError):  # the last answer still tells the time limit
                self._status = self._job.status()
            if self._status and (cause := cause_to_stop(self._status, time.time())):
                self._stop(cause)
        return self.cause is not None

    def requeue(self, say: Callable[[str], None], resumes: bool, stuck: bool) -> bool:
        """Requeues the job if its limit or a preemption has stopped the sweep. Returns whether it did."""
        job = self._job
        try:
            status = job.status()
            # Slurm would also requeue a job that has just been cancelled.
            self.job_is_ending = cause_to_stop(status, time.time()) == "ended"
            if self.job_is_ending or self.cause not in ("time", "preempted"):
                return False
            refusal = why_not_requeue(status, self.cause, job.restarts, resumes, stuck)
            if refusal is None and (os.isatty(0) or in_notebook()):
                refusal = "the sweep was started by hand, and not by the job's script"
            if refusal is None:
                # Said first, since Slurm may end this process at once.
                say(f"Requeueing job {job.id}. It will resume the sweep by itself.")
                job.requeue()
                self.job_is_ending = True
                return True
        except SweepError as error:
            refusal = str(error).rstrip(".")
        self._warn(f"Job {job.id} is not requeued: {refusal}.")
        return False

    def _stop(self, cause: Cause) -> None:
        if self.cause is None:
            self.cause = cause
            if self._watching:
                os.kill(os.getpid(), signal.SIGTERM)

    def _watch(self, over: threading.Event) -> None:
        try:
            self._status = self._job.status()
        except SweepError as error:
            self._warn(f"{error} So the sweep may not stop before the job's time limit.")
        pause = 0.0
        while not over.wait(pause) and not self.check():
            moment = self._status and stop_time(self._status)
            pause = _SECONDS_BETWEEN_QUESTIONS
            if moment:
                pause = min(pause, max(0.1, moment - time.time()))
