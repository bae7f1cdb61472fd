"""Starts and controls the MLflow writer from the driver.

The writer is a process because, unlike a thread, it can be ended when a server hangs.
"""

import contextlib
import json
import math
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from tune.errors import InputError
from tune.storage.layout import SweepFolder
from tune.storage.record import Record
from tune.system.invocation import command_words
from tune.system.mlflow_settings import client_environment
from tune.system.redaction import redact, redact_uri
from tune.tracking.address import experiment_name
from tune.tracking.status import Problem, Progress, sentences

_SECONDS_TO_ANSWER = 45
_SECONDS_WHEN_HURRIED = 6
# What the end of a sweep waits longer for each that has arrived.
_SECONDS_EARNED = {"points": 0.002, "files": 0.2}

# Given a title, it yields a function that takes the fields of a `Progress`.
ProgressDisplay = Callable[[str], contextlib.AbstractContextManager[Callable[[str, int, int], None]]]


class Tracker:
    """The driver's handle on the MLflow writer process. With no URI it does nothing."""

    def __init__(
        self,
        record: Record,
        uri: str | None,
        warn: Callable[[str], None],
        must_answer: bool,
        trains: bool = True,
    ) -> None:
        """Unless it `trains`, the command is there to catch up, and waits for as long as that takes."""
        self._record, self._uri, self._warn = record, uri, warn
        self._must_answer, self._trains = must_answer, trains
        self._writer: subprocess.Popen[str] | None = None
        self._answered, self._settled = threading.Event(), threading.Event()
        self._error: str | None = None
        self._following = self._finishing = False
        self._warned: set[str] = set()
        self._progress, self._earned = Progress("points", 0, 0), 0.0
        self._failure, self._problems = "", list[Problem]()
        # Whether the last sync has come to its end, even if some things were refused.
        self.finished = uri is None

    @property
    def up_to_date(self) -> bool:
        return self.finished and all(problem.kind in ("undeleted", "withheld") for problem in self._problems)

    def __enter__(self) -> Self:
        if self._uri is not None:
            self._writer = subprocess.Popen(
                [sys.executable, "-P", "-m", "tune.tracking.writer"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=client_environment(),
                # Ctrl-C must not reach it, because it still has to record the interruption.
                process_group=0,
            )
            threading.Thread(target=self._listen, daemon=True).start()
            # Sent through a pipe, so that a password is on no command line.
            config = self._record.config
            name = config.mlflow.register_as if config.mlflow and self._trains else None
            experiment = experiment_name(config, self._uri)
            self._send(uri=self._uri, experiment=experiment, register_as=name, trains=self._trains)
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer is not None:
            self._writer.kill()
            self._writer.wait()
            with contextlib.suppress(OSError):
                self._writer.stdin.close()  # type: ignore[union-attr]

    def check(self) -> None:
        """Waits until the store has been opened. Raises if the user has to change something."""
        if self._writer is not None and not self._answered.wait(_SECONDS_TO_ANSWER):
            self._warn_of_delay("it is slow to answer")
        if self._error:
            raise InputError(self._error)

    def follow(self, folder: SweepFolder) -> None:
        self._following = True
        self._send(folder=str(folder.path))

    def finish(self, showing: ProgressDisplay, hurried: Callable[[], bool] = lambda: False) -> None:
        """Waits for the writer to catch up, but not for a store that fails or is very slow."""
        if self._writer is None or not self._following:
            return
        self._finishing, self._earned = True, 0.0
        self._send(finish=True)
        began, timeout = time.monotonic(), self._timeout() if self._trains else math.inf
        with showing("MLflow") as show:
            while not self._settled.wait(0.05):
                allowed = _SECONDS_WHEN_HURRIED if hurried() else timeout + self._earned
                if time.monotonic() - began > allowed:
                    break
                show(*self._progress)
        for text in sentences(self._problems).values():
            self._warn(text)
        if not self.up_to_date:
            command = shlex.join([*command_words("report"), f"sweep={self._record.folder.path}"])
            cause = f": {self._failure}" if self._failure else ""
            is_refused = any(problem.kind == "refused" for problem in self._problems)
            self._warn(
                f"MLflow is not up to date{cause}. The sweep folder has everything; "
                f"to catch up{' once that is allowed' * is_refused}, run: {command}"
            )

    def _timeout(self) -> float:
        record = self._record
        kept = [path for trial in record.state.trials for path in record.checkpoints(trial).values()]
        kept += record.folder.frozen.glob("*.pt")
        return 20 + 0.2 * len(record.state.trials) + sum(path.stat().st_size for path in kept) / 2e6

    def _send(self, **fields: Any) -> None:
        if self._writer is not None and self._writer.stdin is not None:
            with contextlib.suppress(OSError):  # it died, which `_listen` reports
                print(json.dumps(fields), file=self._writer.stdin, flush=True)

    def _listen(self) -> None:
        assert self._writer is not None and self._writer.stdout is not None
        with self._writer.stdout as replies:
            for line in replies:
                self._on_reply(**json.loads(line))
                self._answered.set()
        self._answered.set()
        self._settled.set()

    def _on_reply(self, status: str, detail: str, progress: Any = None, problems: Any = ()) -> None:
        detail = redact(detail, self._uri)
        if status == "progress":
            before, self._progress = self._progress, Progress(*progress)
            arrived = self._progress.done - before.done * (before.unit == self._progress.unit)
            self._earned += max(0, arrived) * _SECONDS_EARNED[self._progress.unit]
        elif status == "refused" or (status in ("absent", "denied") and self._must_answer):
            self._error = f"mlflow: {redact_uri(str(self._uri))}: {detail}"
        else:
            self._failure = detail.partition("\n")[0].rstrip(".")
            self._problems = [Problem(kind, what, redact(cause, self._uri)) for kind, what, cause in problems]
            self.finished = status == "finished"
            if self._failure and status != "denied":  # The first sync names a refusal.
                self._warn_of_delay(self._failure)
            for (kind, cause), text in sentences(self._problems).items():
                if kind == "delayed":
                    self._warn_of_delay(cause)
                elif kind == "refused" and self._trains:
                    self._warn_once(cause, f"{text} Training goes on.")

    def _warn_of_delay(self, cause: str) -> None:
        rest = "Training goes on, and MLflow will catch up." if self._trains else "Waiting for it."
        self._warn_once("delay", f"MLflow at {redact_uri(str(self._uri))}: {cause}. {rest}")

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned and not self._finishing:
            self._warned.add(topic)
            self._warn(text)
