"""Runs each job in a process of its own, and serves that process's calls until it is gone."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from tune.errors import SweepError
from tune.protocol.job import Job
from tune.protocol.messages import Channel, Exited, Warned
from tune.system.redaction import hide, redact_log
from tune.trial import clock
from tune.worker.messages import Obstacle, TemplateSpec
from tune.worker.supervised import SECONDS_TO_END, Supervised, describe_exit
from tune.worker.supervisor import ENDED

_SECONDS_BETWEEN_LOOKS = 0.2
# For what the trainable's import has left to be done at exit, such as removing a temporary folder.
_SECONDS_TO_EXIT = 2


class _Template:
    """A template process. It imports torch at once, and the trainable when it is told to."""

    def __init__(self, spec: TemplateSpec, python: Sequence[str], environment: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        order: dict[str, Any] = {"module": "tune.worker.template", "import_path": sys.path}
        order |= {"scratch": str(spec.cache), "patience": SECONDS_TO_END * spec.is_command}
        with theirs:
            self.process = Supervised.start(python, environment, [theirs.fileno()], order)
        self.connection = Connection(os.dup(self._socket.fileno()))
        self._is_importing = self._has_imported = False
        self.obstacle: Obstacle | None = None
        with contextlib.suppress(OSError):
            self.connection.send(spec)

    def begin_import(self, attempt: int, known: Obstacle | None) -> None:
        if not self._is_importing:
            self._is_importing = True
            with contextlib.suppress(OSError):
                self.connection.send((attempt, known))

    def await_import(self) -> bool:
        """False if the process has died."""
        with contextlib.suppress(EOFError, OSError):
            if not self._has_imported:
                self.obstacle, self._has_imported = self.connection.recv(), True
        return self._has_imported and not self.connection.poll()

    def fork(self) -> tuple[Connection, Supervised]:
        (calls, their_calls), (lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
        with their_calls, their_lifeline, contextlib.suppress(OSError):
            socket.send_fds(self._socket, [b"."], [their_calls.fileno(), their_lifeline.fileno()])
        return Connection(calls.detach()), Supervised(lifeline)

    def close(self) -> None:
        self.connection.close()
        self._socket.close()
        with self.process:
            wait([self.process.lifeline], _SECONDS_TO_EXIT * self._has_imported)


class Launcher:
    """Keeps a template, and has it fork an attempt for each job.

    Where the template cannot be forked, it runs one job itself, and a spare is started for the next.

    Args:
        spec: What the template imports.
        python: The words that start Python for it.
        starts_ahead: Whether a spare is started before there is a job for it.
    """

    def __init__(
        self, spec: TemplateSpec, python: Sequence[str] | None = None, starts_ahead: bool = True
    ) -> None:
        self._spec, self._python, self._starts_ahead = spec, python or [sys.executable, "-P"], starts_ahead
        self._environment = dict(os.environ) | {
            "PYTHONHASHSEED": str(spec.program.hash_seed),
            # Any other way of counting GPUs starts CUDA, which a fork could then not use.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
        self._template: _Template | None = None
        self._obstacle: Obstacle | None = None
        # All ranks of a slot get each job, so this count names an attempt among them.
        self._attempts = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._drop_template()

    def warm_up(self) -> _Template:
        """Waits for a template that has imported the trainable. Raises SweepError if the import kills it."""
        if self._template is not None:
            self._template.begin_import(self._attempts, self._obstacle)
            if self._template.await_import():
                return self._template
            self._drop_template()
        template = self._template = self._new_template()
        template.begin_import(self._attempts, self._obstacle)
        if not template.await_import():
            outcome = template.process.outcome
            self._drop_template()
            raise SweepError(_death("the process that imports the trainable", outcome))
        known, self._obstacle = self._obstacle, template.obstacle
        if self._obstacle and self._obstacle.cuda and not known and self._spec.placement.size > 1:
            # Its import has used the trial's first GPU. The next one is given its own beforehand.
            self._drop_template()
            self._attempts += 1  # the store still has the keys of the group that this import has started
            return self.warm_up()
        return template

    def run(self, job: Job, channel: Channel, is_to_end: Callable[[], bool] = lambda: False) -> Exited:
        """Returns once the attempt and all that it started are gone. `is_to_end` has it killed."""
        with contextlib.ExitStack() as stack:
            try:
                with clock.stopped(channel) if self._obstacle else contextlib.nullcontext():
                    template = self.warm_up()
            except SweepError as error:
                return Exited("died", self._spec.placement.rank, str(error))
            finally:
                self._attempts += 1
            if self._obstacle is None:
                connection, process = template.fork()
                stack.enter_context(connection)
                stack.enter_context(process)
            else:
                connection, process, self._template = template.connection, template.process, None
                stack.callback(template.close)
                stack.callback(process.end)
                self._start_spare(self._obstacle, channel)
            with contextlib.suppress(OSError):
                sent = replace(job, files=replace(job.files, frozen=None))
                connection.send((self._attempts - 1, sent, job.files.frozen is not None))
            exited = _serve(connection, job, channel, is_to_end)
            if is_to_end():
                process.end()
            outcome = process.outcome
            if exited is None:  # a password in an address that its native code has printed is still there
                hide(job.program.hidden, job.program.secrets.values())
                redact_log(job.files.folder.log)
            if outcome == ENDED:
                return exited or Exited("killed", self._spec.placement.rank)
            return exited or Exited("died", self._spec.placement.rank, _death("its process", outcome))

    def _start_spare(self, obstacle: Obstacle, channel: Channel) -> None:
        if obstacle.cause:
            channel.send(
                Warned(
                    f"The trainable's import {obstacle.cause}, so each trial imports it again. To save that "
                    "time, do this inside train(), or in a function under @tune.cache."
                )
            )
        if self._starts_ahead:
            self._template = self._new_template()
            # What an import puts on the GPU would take memory from the attempt that runs.
            if not obstacle.cuda:
                self._template.begin_import(self._attempts, obstacle)

    def _new_template(self) -> _Template:
        return _Template(self._spec, self._python, self._environment)

    def _drop_template(self) -> None:
        template, self._template = self._template, None
        if template is not None:
            template.close()


def _serve(
    connection: Connection, job: Job, channel: Channel, is_to_end: Callable[[], bool]
) -> Exited | None:
    """Carries out the attempt's calls until it is gone or is to end. Returns how it left the trainable."""
    exited = None
    while not is_to_end():
        if not connection.poll(_SECONDS_BETWEEN_LOOKS):
            continue
        try:
            method, arguments = connection.recv()
        except (EOFError, OSError):
            break
        answer, waited = None, clock.waited()
        try:
            if method == "send" and isinstance(arguments[0], Exited):
                exited = arguments[0]
            else:
                asked = channel if hasattr(Channel, method) else job.files.frozen
                answer = getattr(asked, method)(*arguments)
        except OSError as error:  # such as a full disk, which the attempt reports as its own
            answer = error
        if method == "decision" and is_to_end():
            break
        with contextlib.suppress(OSError):
            connection.send((answer, clock.waited() - waited))
    return exited


def _death(subject: str, outcome: int | str) -> str:
    how = f"was lost, as {outcome}" if isinstance(outcome, str) else describe_exit(outcome)
    return f"a worker died: {subject} {how}"
