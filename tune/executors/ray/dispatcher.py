"""Pairs the referee's jobs with slots, and carries letters between the two."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tune.driver.controller import Controller
from tune.executors.ray.mailbox import HALT, WorkerDone, WorkerLost
from tune.executors.ray.pool import Pool
from tune.executors.ray.slot import Slot
from tune.protocol import Job

# Lets the worker write where it hangs into the log before it is killed.
_SECONDS_FOR_STACK_DUMP = 0.5


@dataclass
class _Assignment:
    slot: Slot
    job: Job
    left: list[WorkerDone] = field(default_factory=list)
    deadline: float = math.inf
    halted: bool = False
    # It has been told to end its loop, so its slot is about to be free.
    leaving: bool = False
    # Its end is recorded, and Tune has yet to hear of it.
    over: bool = False


class Dispatcher:
    """Its methods are called by Ray Tune's loop. `key` is Tune's id for one attempt at a trial."""

    def __init__(self, pool: Pool, controller: Controller, lock: threading.RLock) -> None:
        self.pool, self._controller, self._lock = pool, controller, lock
        self._assignments: dict[str, _Assignment] = {}
        self.error: Exception | None = None

    @property
    def aborted(self) -> bool:
        stop_reason = self._controller.stop_reason
        return self.error is not None or (stop_reason is not None and stop_reason.immediate)

    @property
    def busy(self) -> bool:
        return bool(self._assignments)

    @property
    def done(self) -> bool:
        with self._lock:
            return self.aborted or not (self.busy or self._controller.num_ready())

    def assign(self, key: str) -> tuple[Slot, Job] | None:
        with self._guarded():
            slot = self.pool.idle(fresh_first=self._controller.fresh_workers_wanted() > 0)
            usable = slot and (not slot.used or self._controller.warm)
            job = self._controller.start(slot.number, slot.used) if slot and usable else None
            if slot is None or job is None:
                return None
            slot.busy = slot.used = True
            slot.send(job)
            self._assignments[key] = _Assignment(slot, job)
            return slot, job
        return None

    def start_clock(self, key: str) -> None:
        """Until Tune listens, a trial may stand waiting for a verdict, which is not its fault."""
        assignment = self._assignments.get(key)
        if assignment and assignment.job.seconds_left is not None:
            assignment.deadline = time.monotonic() + assignment.job.seconds_left + _SECONDS_FOR_STACK_DUMP

    def deliver(self, key: str, messages: list[Any]) -> bool:
        """Returns whether the attempt is over."""
        with self._guarded():
            assignment = self._assignments[key]
            for message in messages:
                if not assignment.over and not self.aborted:
                    self._deliver(assignment, message)
            if assignment.over:
                del self._assignments[key]
        return key not in self._assignments

    def drop(self, key: str) -> None:
        """The relay died, and letters may have died with it."""
        if key in self._assignments:
            self.deliver(key, [WorkerLost("its line to the driver broke", retry=True)])

    def tick(self) -> None:
        with self._guarded():
            if self.aborted:
                return
            soon_free = sum(one.leaving for one in self._assignments.values())
            self.pool.adjust(self._controller.num_ready(), soon_free, self._controller.fresh_workers_wanted())
            for assignment in self._assignments.values():
                if self._controller.stop_reason and not assignment.halted:
                    assignment.halted = True
                    assignment.slot.send(HALT)
                if time.monotonic() > assignment.deadline:
                    assignment.deadline = math.inf
                    limit = self._controller.config.limits.trial_time
                    late = WorkerLost(
                        f"it ran past limits.trial_time ({limit:g}s). Its log shows where", retry=False
                    )
                    # By way of the mailbox, so that it comes after the epochs that are already there.
                    self.pool.mailbox.post.remote([assignment.slot.number], (assignment.job.number, late))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Tune would take an error, such as a full disk, for the fault of one trial, and carry on."""
        with self._lock:
            try:
                yield
            except Exception as error:
                self.error = self.error or error

    def _deliver(self, assignment: _Assignment, message: Any) -> None:
        slot, number = assignment.slot, assignment.job.number
        match message:
            case (int(addressee), WorkerLost() as late):
                if addressee == number:
                    self._deliver(assignment, late)
            case WorkerLost(cause, retry):
                assignment.over = True
                slot.kill()
                self._controller.on_worker_lost(number, cause) if retry else self._controller.fail(
                    number, cause
                )
            case WorkerDone(exited) if exited.error and slot.size > 1 and (lost := slot.death()):
                self._deliver(assignment, lost)
            case WorkerDone(exited):
                assignment.left.append(message)
                if exited.error or len(assignment.left) == slot.size:
                    self._release(assignment)
            case _:
                decision = self._controller.on_message(number, message)
                if decision is not None:
                    slot.send(decision)
                    assignment.leaving = not decision

    def _release(self, assignment: _Assignment) -> None:
        slot, left = assignment.slot, assignment.left
        assignment.over, slot.busy = True, False
        if not all(rank.reusable for rank in left):
            slot.kill()
        self._controller.on_trial_exit(assignment.job.number, [rank.exited for rank in left])
        if not (self._controller.warm or slot.retired):
            slot.retire()
