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

_SECONDS_TO_ANSWER = 45
_SECONDS_WHEN_HURRIED = 6


class Tracker:
    """The driver's handle on the MLflow writer process. With no URI it does nothing."""

    def __init__(
        self, record: Record, uri: str | None, warn: Callable[[str], None], must_answer: bool
    ) -> None:
        self._record, self._uri, self._warn, self._must_answer = record, uri, warn, must_answer
        self._writer: subprocess.Popen[str] | None = None
        self._answered, self._settled = threading.Event(), threading.Event()
        self._error: str | None = None
        self._following = False
        self._warned = False
        self.up_to_date = uri is None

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
            self._send(uri=self._uri, experiment=experiment_name(self._record.config))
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
            self._warn_once("it is slow to answer")
        if self._error:
            raise InputError(self._error)

    def follow(self, folder: SweepFolder) -> None:
        self._following = True
        self._send(folder=str(folder.path))

    def finish(self, hurried: Callable[[], bool] = lambda: False, patient: bool = False) -> None:
        """Waits for the writer to catch up, but not for a store that fails or is very slow."""
        if self._writer is None or not self._following:
            return
        self._send(finish=True)
        began, timeout = time.monotonic(), math.inf if patient else self._timeout()
        while not self._settled.wait(0.05):
            if time.monotonic() - began > (_SECONDS_WHEN_HURRIED if hurried() else timeout):
                break
        if not self.up_to_date:
            command = shlex.join([*command_words("report"), f"sweep={self._record.folder.path}"])
            self._warn(
                f"MLflow is not up to date. The sweep folder has everything; to catch up, run: {command}"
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
                status, detail = json.loads(line)
                detail = redact(detail, self._uri)
                if status == "refused" or (status == "absent" and self._must_answer):
                    self._error = f"mlflow: {redact_uri(str(self._uri))}: {detail}"
                elif status in ("absent", "slow", "failed"):
                    self._warn_once(detail)
                self.up_to_date = status == "finished"
                self._answered.set()
        self._answered.set()
        self._settled.set()

    def _warn_once(self, detail: str) -> None:
        if not self._warned:
            self._warned = True
            cause = detail.splitlines()[0].rstrip(".")
            store = redact_uri(str(self._uri))
            self._warn(f"MLflow at {store}: {cause}. Training goes on, and MLflow will catch up.")
