"""A Ray inside this process, for a machine with no cluster. An interactive Python keeps it between sweeps."""

import atexit
import contextlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tune.backends.ray import compat
from tune.backends.ray.forking import fork_server
from tune.backends.ray.reaper import reaping
from tune.cluster.network import refusing_proxy
from tune.cluster.ray_compat import EMBEDDED_SETTINGS, LOOPBACK_ONLY
from tune.errors import SweepError
from tune.system.environment import Environment, environment
from tune.system.limits import usable_cpus
from tune.system.process import ROOM_FOR_LOADERS, ROOM_FOR_RAY, short_path


@contextlib.contextmanager
def embedded(threads: int = 1, forking: bool = True, **options: Any) -> Iterator[Environment]:
    """Starts Ray on this machine, off the network. Yields the variables that workers must put back."""
    with contextlib.ExitStack() as stack:
        proxies = {"http_proxy": stack.enter_context(refusing_proxy()), "no_proxy": "127.0.0.1,localhost"}
        before = {name: os.environ.get(name) for name in proxies}
        settings = compat.provide_token() | LOOPBACK_ONLY | EMBEDDED_SETTINGS
        temporary = stack.enter_context(short_path(tempfile.gettempdir(), ROOM_FOR_LOADERS))
        rays = stack.enter_context(short_path(os.environ.get("RAY_TMPDIR") or temporary, ROOM_FOR_RAY))
        folders = {"TMPDIR": temporary, "RAY_TMPDIR": rays}
        with environment(folders):
            runtime = stack.enter_context(fork_server(threads)) if forking else {}
        marks = stack.enter_context(reaping())
        with environment({**proxies, **marks, **folders, **settings}):
            import ray

            options.setdefault("num_cpus", usable_cpus())
            options.setdefault("include_dashboard", False)
            with compat.starting_privately(), compat.forking_set_up(runtime):
                _start(runtime_env=runtime, **options)
        address = ray.get_runtime_context().gcs_address
        try:
            yield before
        finally:
            # The user may have shut it down, and started one of their own.
            if ray.is_initialized() and ray.get_runtime_context().gcs_address == address:
                ray.shutdown()


def init_ray(address: str, **options: Any) -> None:
    """Starts or joins a Ray, which then prints only its warnings."""
    import ray

    options |= compat.import_path_options()
    ray.init(address, log_to_driver=False, logging_level=logging.WARNING, **options)


def _start(**options: Any) -> None:
    """Ray gives its agent a fixed 15 s to come up, which a busy machine or a cold network disk can miss."""
    for _ in range(3):
        try:
            init_ray("local", **options)
            return
        except Exception as error:
            if compat.STARTUP_TIMEOUT not in str(error):
                raise
    raise SweepError("Ray did not start in time, three times over. Try again when the machine is less busy.")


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

    def start(self, threads: int) -> None:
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
