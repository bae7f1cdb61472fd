"""Pairs the controller's jobs with slots, and passes messages between the two."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tune.backends.ray.messages import FromSlot, Halt, Kill, Overdue, Reply, WorkerLost, WorkerReady
from tune.backends.ray.pool import Pool
from tune.backends.ray.slot import Slot
from tune.driver.attempts import Attempt
from tune.driver.controller import Controller
from tune.protocol.job import Job
from tune.protocol.messages import Decision, EpochDone, Exited, Progress, Waited, Waiting

# Lets the worker write where it hangs into the log before it is killed.
_SECONDS_FOR_STACK_DUMP = 0.5
# How long a trial that was stopped by request, or rejected by one rank, may take to leave its slot.
SECONDS_TO_LEAVE = 10.0
# How long a worker may take to kill its job. A command is given some seconds after its SIGTERM.
SECONDS_TO_KILL = 20.0
_SECONDS_BETWEEN_LOOKS = 0.5

_Content = Progress | Exited | WorkerLost


def _on_a_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()


@dataclass
class _Assignment:
    slot: Slot
    attempt: Attempt
    deadline: float
    # As it was when the job began. Steering may have changed it since.
    limit: float | None
    done: list[Exited] = field(default_factory=list)
    halted: bool = False
    leave_by: float = math.inf
    # Its workers have been told to kill it, and for this reason if no rank has given one.
    killed: bool = False
    cause: WorkerLost | None = None
    did_last_epoch: bool = False
    # It has been told to end its loop, so its slot is about to be free.
    leaving: bool = False
    # How many of its ranks are in a wait, which holds up its time limit, and since when.
    waits: int = 0
    waiting_since: float = 0.0
    # An `Overdue` for it is on its way.
    overdue: bool = False
    # The messages that have come since one whose cause is being looked into.
    held: list[FromSlot] | None = None

    @property
    def job(self) -> Job:
        return self.attempt.job

    def is_cut_short_by(self, content: object) -> bool:
        if isinstance(content, Exited):
            return not self.killed and bool(content.error or not (self.leaving or self.did_last_epoch))
        return isinstance(content, WorkerLost) or (isinstance(content, EpochDone) and content.last)

    def begin_wait(self, now: float) -> None:
        if not self.waits:
            self.waiting_since = now
        self.waits += 1

    def end_wait(self, now: float, seconds: float) -> None:
        self.waits -= 1
        self.waiting_since = min(self.waiting_since, now - seconds)
        if not self.waits:
            self.deadline += now - self.waiting_since

    def is_late_at(self, moment: float) -> bool:
        return moment > self.deadline and not self.waits


class Dispatcher:
    """Messages arrive on a thread of their own, and Ray Tune's loop starts jobs and takes decisions.

    `on_epoch` is told of each recorded epoch. It returns True if it will see to it that `decide` is called.
    `before_early_end` is called before a job's failure or early return is recorded, and may abort the sweep.
    It is called without the lock.
    `now` is the clock for the time limits.
    """

    def __init__(
        self,
        pool: Pool,
        controller: Controller,
        lock: threading.RLock,
        before_early_end: Callable[[], None] = lambda: None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._before_early_end, self._now = before_early_end, now
        self.pool, self.controller = pool, controller
        self.changed = threading.Condition(lock)
        self.on_epoch: Callable[[Job], bool] = lambda job: False
        self.in_background: Callable[[Callable[[], None]], None] = _on_a_thread
        self.error: Exception | None = None
        self._assignments: dict[int, _Assignment] = {}
        self._next_look = 0.0

    @property
    def aborted(self) -> bool:
        reason = self.controller.stop_reason
        return self.error is not None or (reason is not None and reason.immediate)

    @property
    def done(self) -> bool:
        with self.guarded():
            return self.aborted or not (self._assignments or self.controller.num_ready())
        return True

    def start_job(self) -> Job | None:
        """Starts the controller's next attempt, if a slot is free for it."""
        with self.guarded():
            slot = self.pool.idle()
            attempt = self.controller.start(slot.number) if slot and not self.aborted else None
            if slot is None or attempt is None:
                return None
            slot.busy = True
            slot.send(attempt.job)
            left, limit = attempt.job.epochs.seconds_left, self.controller.record.config.limits.trial_time
            deadline = math.inf if left is None else self._now() + left + _SECONDS_FOR_STACK_DUMP
            self._assignments[slot.number] = _Assignment(slot, attempt, deadline, limit)
            return attempt.job
        return None

    def decide(self, number: int) -> Decision | None:
        """Answers the worker of the search's trial with this number, if it waits."""
        with self.guarded():
            for assignment in self._assignments.values():
                if assignment.job.kind == "trial" and assignment.job.trial.number == number:
                    return self._answer(assignment)
        return None

    def on_message(self, message: WorkerReady | FromSlot) -> None:
        with self.guarded():
            self.changed.notify_all()
            if self.aborted:
                return
            if isinstance(message, WorkerReady):
                self.pool.on_ready(message)
            elif (assignment := self._assignments.get(message.slot)) is None:
                if isinstance(message.content, WorkerLost) and message.job is None:
                    self.pool.on_lost(message.slot)
            elif assignment.held is not None:
                assignment.held.append(message)
            elif message.job in (None, assignment.job.id):  # else it is late, and of an earlier job
                self._deliver(assignment, message)

    def tick(self) -> None:
        """Takes requests, fits the pool to the work, and enforces the budgets and the time limits."""
        with self.guarded():
            if self.aborted:
                return
            # Once it is done, Tune may have been told so, and would run no more.
            if self._now() > self._next_look and not self.done:
                self._next_look = self._now() + _SECONDS_BETWEEN_LOOKS
                self.controller.search.take_requests()
            controller = self.controller
            soon_free = sum(one.leaving and one.slot.warm for one in self._assignments.values())
            self.pool.adjust(controller.num_ready(), soon_free)
            for assignment in [one for one in self._assignments.values() if one.held is None]:
                if assignment.attempt.is_to_stop and assignment.leave_by == math.inf:
                    assignment.leave_by = self._now() + SECONDS_TO_LEAVE
                if controller.is_to_halt(assignment.attempt) and not assignment.halted:
                    assignment.halted = True
                    assignment.slot.send(Halt(assignment.job.id))
                if self._now() > assignment.leave_by:
                    self._give_up(assignment)
                elif not (assignment.overdue or assignment.killed) and assignment.is_late_at(self._now()):
                    assignment.overdue = True
                    self.pool.post(FromSlot(assignment.slot.number, assignment.job.id, Overdue(self._now())))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Holds the lock, and keeps an error to end the sweep with. Tune would blame one trial, and go on."""
        with self.changed:
            try:
                yield
            except Exception as error:
                self.error = self.error or error
                self.changed.notify_all()

    def _answer(self, assignment: _Assignment) -> Decision | None:
        if self.aborted or not assignment.attempt.is_waiting:
            return None
        decision = assignment.attempt.decide()
        assignment.slot.send(Reply(assignment.job.id, decision))
        assignment.leaving = decision.action != "continue"
        return decision

    def _deliver(self, assignment: _Assignment, message: FromSlot) -> None:
        content = message.content
        if isinstance(content, Overdue):
            assignment.overdue = False
            if assignment.is_late_at(content.time):
                cause = f"it ran past limits.trial_time ({assignment.limit:g}s). Its log shows where"
                self._kill(assignment, WorkerLost(cause, retry=False))
            return
        if isinstance(content, EpochDone):
            objective = assignment.job.epochs.objective
            is_last = content.last or content.epoch >= objective.epochs
            assignment.did_last_epoch = is_last and not objective.ends_by_exit
        if assignment.is_cut_short_by(content):
            assignment.held = []
            self.in_background(lambda: self._inquire(assignment, content))
        else:
            self._act(assignment, content)

    def _inquire(self, assignment: _Assignment, content: _Content) -> None:
        """Finds out what has cut a job short. That takes the network, so only its own slot waits."""
        try:
            self._before_early_end()
            is_broken = isinstance(content, Exited) and content.error and not assignment.slot.warm
            if is_broken and assignment.slot.size > 1 and not self.aborted:
                content = assignment.slot.death() or content  # the error may be the echo of a rank's death
        except Exception as error:
            self.error = self.error or error
        with self.guarded():
            self.changed.notify_all()
            held, assignment.held = assignment.held or [], None
            if not self.aborted:
                self._act(assignment, content)
            for message in held:
                self.on_message(message)

    def _act(self, assignment: _Assignment, content: _Content) -> None:
        slot = assignment.slot
        if isinstance(content, WorkerLost):
            del self._assignments[slot.number]
            slot.kill()
            self._report_loss(assignment, assignment.cause or content)
        elif isinstance(content, Exited):
            assignment.done.append(content)
            if len(assignment.done) == slot.size:
                self._release(assignment)
            elif content.how == "rejected":
                # The other ranks either do the same, or wait for this one in a collective.
                assignment.leave_by = min(assignment.leave_by, self._now() + SECONDS_TO_LEAVE)
            elif content.error:
                self._kill(assignment)
        elif isinstance(content, Waiting):
            assignment.begin_wait(self._now())
        elif isinstance(content, Waited):
            assignment.end_wait(self._now(), content.seconds)
        else:
            assignment.attempt.on_message(content)
            is_new = isinstance(content, EpochDone) and content.epoch > assignment.job.epochs.recorded_epochs
            if not (is_new and self.on_epoch(assignment.job)):
                self._answer(assignment)

    def _give_up(self, assignment: _Assignment) -> None:
        if assignment.killed:
            self._lose(assignment, WorkerLost("a worker stopped answering", retry=True))
        elif assignment.done:
            self._kill(assignment)
        else:
            self._kill(assignment, WorkerLost("it was stopped in the middle of an epoch", retry=True))

    def _kill(self, assignment: _Assignment, cause: WorkerLost | None = None) -> None:
        """Ends a job at once. A warm slot's workers do that themselves, and stay."""
        if assignment.killed:
            return
        assignment.killed, assignment.cause = True, cause
        if assignment.slot.warm:
            assignment.leave_by = self._now() + SECONDS_TO_KILL
            assignment.slot.send(Kill(assignment.job.id))
        elif cause:
            self._lose(assignment, cause)
        else:
            self._release(assignment)

    def _lose(self, assignment: _Assignment, lost: WorkerLost) -> None:
        assignment.leave_by = math.inf
        # By way of the mailbox, so that it comes after the epochs that are already there.
        self.pool.post(FromSlot(assignment.slot.number, assignment.job.id, lost))

    def _release(self, assignment: _Assignment) -> None:
        slot = assignment.slot
        del self._assignments[slot.number]
        slot.busy = False
        if len(assignment.done) < slot.size:
            slot.kill()
        elif not slot.warm:
            slot.retire()
        exits = sorted(assignment.done, key=lambda exited: exited.time)
        if assignment.cause and any(exited.how == "killed" for exited in exits):
            self._report_loss(assignment, assignment.cause)
        else:
            self.controller.on_exit(assignment.attempt, [one for one in exits if one.how != "killed"])

    def _report_loss(self, assignment: _Assignment, lost: WorkerLost) -> None:
        exited = Exited("died" if lost.retry else "killed", error=lost.cause)
        self.controller.on_exit(assignment.attempt, [exited])
