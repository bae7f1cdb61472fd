"""The process that writes to MLflow. `tracker` starts it, and they talk in lines of JSON."""

import json
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from tune.errors import InputError
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.system.process import collect_rarely
from tune.system.redaction import redact

if TYPE_CHECKING:
    from tune.tracking.store import Store

# A costly sync is followed by a longer pause, so a short trial may need only one sync.
_SECONDS_BETWEEN_SYNCS, _LONGEST_PAUSE, _SHARE_OF_A_CORE = 1.0, 4.0, 0.02
_SECONDS_AFTER_A_FAILURE = 3.0
_SECONDS_TO_OUTLIVE_THE_DRIVER = 3


class Writer:
    """Syncs the record to MLflow at intervals, until the driver finishes or dies."""

    def __init__(self, replies: TextIO) -> None:
        self._replies = replies
        self._requests: queue.Queue[dict[str, Any]] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def run(self) -> None:
        from tune.tracking.store import Store, Unreachable

        store = Store(**self._requests.get())
        try:
            store.open()
            self._reply("ready")
        except InputError as error:
            return self._reply("refused", str(error))
        except Unreachable as error:
            self._reply("slow" if error.slow else "absent", str(error))
        if folder := self._requests.get().get("folder"):
            record = Record(folder)
            with holding(record.folder.lock("mlflow"), patience=60):
                self._follow(store, record)
        return None

    def _follow(self, store: "Store", record: Record) -> None:
        from tune.tracking.mirror import Mirror
        from tune.tracking.store import explain

        os.nice(5)  # training comes first
        mirror, last_round, pause = None, False, 0.0
        while not last_round:
            with suppress(queue.Empty):
                # Any further request means that the driver is done: it finished, or it died.
                last_round = self._requests.get(timeout=pause) is not None
            try:
                record.refresh()
                if last_round:
                    record.state.abandon()
                mirror = mirror or Mirror(store, record)
                began = time.process_time()
                mirror.sync(last_round)
                self._reply("finished" if last_round else "synced")
                proportional = (time.process_time() - began) / _SHARE_OF_A_CORE
                pause = min(max(proportional, _SECONDS_BETWEEN_SYNCS), _LONGEST_PAUSE)
            except Exception as error:
                # A call that failed may still have had its effect, so the next mirror asks what is there.
                mirror, pause = None, _SECONDS_AFTER_A_FAILURE
                self._reply("failed", explain(error))

    def _listen(self) -> None:
        for line in sys.stdin:
            self._requests.put(json.loads(line))
        # The driver was killed. Allow a few seconds to mark its runs as ended.
        signal.alarm(_SECONDS_TO_OUTLIVE_THE_DRIVER)
        self._requests.put({})

    def _reply(self, status: str, detail: str = "") -> None:
        with suppress(BrokenPipeError):
            print(json.dumps([status, redact(detail)]), file=self._replies, flush=True)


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
