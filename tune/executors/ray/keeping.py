"""Keeps an embedded Ray from one `tune.run` to the next, in an interactive Python."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tune.system.environment import Environment


class KeptRay:
    """An embedded Ray on a thread of its own, since it dies with the thread that started it."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._address: str | None = None
        self._threads = 0
        self._left: tuple[Any, ...] = ()
        self.environment: Environment = {}

    @property
    def running(self) -> bool:
        """False also if the user has shut it down, or has started another since."""
        ray = sys.modules.get("ray")
        alive = self._thread is not None and ray is not None and ray.is_initialized()
        return bool(alive and ray and ray.get_runtime_context().gcs_address == self._address)

    def start(self, embedded: Callable[[int], AbstractContextManager[Environment]], threads: int) -> None:
        started: Future[Environment] = Future()

        def hold() -> None:
            try:
                with embedded(threads) as environment:
                    started.set_result(environment)
                    self._ending.wait()
            except BaseException as error:
                if not started.done():
                    started.set_exception(error)

        self._ending.clear()
        thread = threading.Thread(target=hold, name="ray", daemon=True)
        thread.start()
        self.environment = started.result()
        self._thread, self._threads = thread, threads
        self._address = sys.modules["ray"].get_runtime_context().gcs_address
        atexit.unregister(self.stop)
        atexit.register(self.stop)

    def leave(self) -> None:
        """For the end of a sweep."""
        self._left = _surroundings()

    def stop_if_stale(self, threads: int) -> None:
        """Workers get their variables and their folder from when Ray started."""
        if not self.running or (threads, _surroundings()) != (self._threads, self._left):
            self.stop()

    def stop(self) -> None:
        if self._thread is not None:
            self._ending.set()
            self._thread.join()
            self._thread = None


def _surroundings() -> tuple[Any, ...]:
    return dict(os.environ), Path.cwd()


kept = KeptRay()
