"""The process that writes to MLflow. `tracker` starts it, and they talk in lines of JSON."""

import json
import math
import os
import queue
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, TextIO

from tune.errors import InputError
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.system.mlflow_settings import is_busy
from tune.system.periodic import every
from tune.system.process import collect_rarely
from tune.system.redaction import redact
from tune.tracking.status import Problem, Progress

if TYPE_CHECKING:
    from tune.tracking.store import Store

# A costly sync is followed by a longer pause, so a short trial may need only one sync.
_SECONDS_BETWEEN_SYNCS, _LONGEST_PAUSE, _SHARE_OF_A_CORE = 1.0, 4.0, 0.02
_SECONDS_AFTER_A_FAILURE = 3.0
_SECONDS_FOR_A_SLOW_SYNC = 20
# How often `tune.report` starts over with a server that is busy and has taken nothing.
_FRUITLESS_TRIES = 3
_SECONDS_TO_OUTLIVE_THE_DRIVER = 3


class Writer:
    """Syncs the record to MLflow at intervals, until the driver finishes or dies."""

    def __init__(self, replies: TextIO) -> None:
        self._replies, self._replying = replies, threading.Lock()
        self._fewest_missing = math.inf
        self._requests: queue.Queue[dict[str, Any]] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def run(self) -> None:
        from tune.tracking.store import Store, Unreachable, check_registry

        request = self._requests.get()
        store = Store(request["uri"], request["experiment"])
        try:
            store.check()
            if request["register_as"]:
                check_registry(store.uri, request["register_as"])
            self._reply("ready")
        except InputError as error:
            return self._reply("refused", str(error))
        except Unreachable as error:
            self._reply(error.kind, str(error))
        if folder := self._requests.get().get("folder"):
            record = Record(folder)
            with holding(record.folder.lock("mlflow"), patience=60):
                self._follow(store, record, request["trains"])
        return None

    def _follow(self, store: "Store", record: Record, trains: bool) -> None:
        from tune.tracking.failures import explain, is_refusal
        from tune.tracking.mirror import Mirror
        from tune.tracking.uploads import Uploads

        if trains:
            os.nice(5)  # training comes first
        mirror, uploads, pause, fruitless = None, Uploads(), 0.0, 0
        last = not trains
        while True:
            if last:
                time.sleep(pause)
            else:
                with suppress(queue.Empty):
                    # Any further request means that the driver is done: it finished, or it died.
                    self._requests.get(timeout=pause)
                    last, self._fewest_missing = True, math.inf
            missing = self._fewest_missing
            try:
                record.refresh()
                if last:
                    record.state.abandon()
                with nullcontext() if last else every(_SECONDS_FOR_A_SLOW_SYNC, self._report_slowness):
                    mirror = mirror or Mirror(store, record, uploads, self._report)
                    began = time.process_time()
                    problems = mirror.sync(last)
                self._reply("finished" if last else "synced", problems=problems)
                if last:
                    return
                proportional = (time.process_time() - began) / _SHARE_OF_A_CORE
                usual = min(max(proportional, _SECONDS_BETWEEN_SYNCS), _LONGEST_PAUSE)
                pause = 0 if mirror.is_behind else usual
            except Exception as error:
                mirror, pause = None, _SECONDS_AFTER_A_FAILURE
                if is_refusal(error):
                    self._reply("failed", problems=[Problem("refused", "the whole sweep", explain(error))])
                else:
                    self._reply("failed", explain(error))
                if last:  # Go on only while that brings more points.
                    fruitless = 0 if self._fewest_missing < missing else fruitless + 1
                    if fruitless >= (_FRUITLESS_TRIES if is_busy(error) and not trains else 1):
                        return

    def _report(self, progress: Progress) -> None:
        if progress.unit == "points":
            self._fewest_missing = min(self._fewest_missing, progress.total - progress.done)
        self._reply("progress", progress=progress)

    def _report_slowness(self) -> None:
        self._reply("slow", "it is slow to answer")

    def _listen(self) -> None:
        for line in sys.stdin:
            self._requests.put(json.loads(line))
        # The driver was killed. Allow a few seconds to mark its runs as ended.
        signal.alarm(_SECONDS_TO_OUTLIVE_THE_DRIVER)
        self._requests.put({})

    def _reply(self, status: str, detail: str = "", **fields: Any) -> None:
        with self._replying, suppress(BrokenPipeError):
            reply = {"status": status, "detail": redact(detail), **fields}
            print(json.dumps(reply), file=self._replies, flush=True)


def main() -> None:
    collect_rarely()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the driver says when to end
    # Whatever a library prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        Writer(replies).run()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
