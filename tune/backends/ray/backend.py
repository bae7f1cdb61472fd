"""The backend for sweeps. Ray runs on a thread, so that the main one always answers a signal."""

import contextlib
import io
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tune.backends.ray.compat import if_it_fits, passing_loops_by_value, without_idle_actors
from tune.backends.ray.interruptible import stopping
from tune.driver.run import RunContext
from tune.driver.signals import reclaim_sigterm
from tune.packaging.snapshot import Snapshot
from tune.protocol.job import threads_for
from tune.search.stop_reasons import StopReason
from tune.system.periodic import awake_clock
from tune.system.redaction import redact
from tune.system.sources import PinnedSources, project_folders, read_sources

# After a signal, the time for results that are on their way to be recorded.
_LAST_RESULTS_SECONDS = 1.5


class RayBackend:
    """Starts or joins Ray, and runs the sweep's Tune experiment there."""

    def __init__(self, code: Snapshot | None = None, keep_ray: bool = False) -> None:
        self._code, self._keep_ray = code, keep_ray
        self._thread: threading.Thread | None = None
        self._context: RunContext | None = None
        self._over = threading.Event()
        self._released = threading.Event()
        self._error: BaseException | None = None
        self._interrupted_at: float | None = None
        self._quiet = contextlib.ExitStack()

    def run(self, context: RunContext) -> None:
        stopping.clear()
        self._context, view, controller = context, context.view, context.controller
        self._quiet.enter_context(diverted_to(controller.record.folder.log, echo=view.verbosity > 1))
        self._thread = threading.Thread(target=self._work, args=[context], name="sweep", daemon=True)
        self._thread.start()
        with view.live():
            while not self._over.wait(0.25):
                reclaim_sigterm()
                if self._interrupted_at is not None:
                    controller.stop_reason = StopReason("interrupted")
                    if not context.begun or time.monotonic() - self._interrupted_at > _LAST_RESULTS_SECONDS:
                        return
                with context.lock:
                    view.refresh(controller.record, controller.search.seconds)
        if self._error is not None and self._interrupted_at is None:
            raise self._error

    def interrupt(self) -> None:
        self._interrupted_at = time.monotonic()
        stopping.set()
        # At once, so that the sweep's thread asks nothing more of a Ray that the same signal may have ended.
        if self._context is not None:
            self._context.controller.stop_reason = StopReason("interrupted")

    def release(self) -> None:
        """Gives back what it started. A process that is about to exit can skip this."""
        self._released.set()
        if self._thread is not None:
            self._thread.join()
        self._quiet.close()

    def _work(self, context: RunContext) -> None:
        # An embedded Ray dies with the thread that started it, so this one stays until it is released.
        with contextlib.ExitStack() as held:
            try:
                _sweep(context, held, self._code, self._keep_ray)
            except BaseException as error:
                self._error = error
            self._over.set()
            self._released.wait()


def _sweep(context: RunContext, held: contextlib.ExitStack, code: Snapshot | None, keep_ray: bool) -> None:
    # Each import takes a second or more, and is made as late as it can be, while other processes start.
    from tune.backends.ray.connection import connect

    record, launch, view = context.controller.record, context.handle.launch, context.view
    # Before Ray's start, during which the user may well go back to the editor.
    sources = read_sources(project_folders(record.config.trainable, launch.workdir))
    cluster = held.enter_context(connect(threads_for(record.config.resources.cpus), keep_ray))
    from tune.backends.ray import capacity

    nodes = capacity.live_nodes()
    unusable = capacity.unusable_gpus() if record.config.resources.gpus == "auto" else 0
    plan = capacity.plan_slots(record.config, nodes, cluster.autoscaling(), unusable)
    size = f" ({capacity.describe_nodes(nodes, plan.autoscaling)})" if cluster.spread or cluster.job else ""
    view.note(f"Running on {cluster.describe()}{size}: {plan.describe()}.")
    if unusable and not plan.gpus:
        view.warn(
            "This machine has a GPU, but torch has no CUDA here, so trials train on the CPUs. "
            "resources.gpus=0 hides this warning."
        )
    elif capacity.may_miss_gpus(record.config, plan, nodes):
        view.warn("No node with a GPU has joined yet, so trials get none. To wait for one: resources.gpus=1")
    if cluster.spread and code is None:
        code = Snapshot.of(launch.workdir)
        view.note(code.describe())
        if code.locate(record.config.trainable, code.root) is None:
            view.warn(
                f"{record.config.trainable} is not among those files, so each node must have it already."
            )
    from tune.backends.ray.file_server import start_file_server
    from tune.backends.ray.pool import Pool
    from tune.backends.ray.worker_env import RuntimeSpec

    callbacks = []
    if record.config.callbacks:
        from tune.backends.ray.callbacks import load_callbacks

        callbacks = load_callbacks(record.config, launch.workdir)
    context.controller.search.algorithms.sample_on_a_thread()
    context.begin()
    pinned = PinnedSources(cluster.scratch / "sources")
    pinned.add(sources)
    shared = record.config.shared if isinstance(record.config.shared, list) else ()
    runtime_spec = RuntimeSpec(
        code and start_file_server(code), record.config.runtime, launch.time, pinned, shared
    )
    held.enter_context(passing_loops_by_value())
    held.enter_context(if_it_fits(without_idle_actors, cluster.spread))
    pool = held.enter_context(Pool(cluster, plan, record, launch.workdir, runtime_spec, view))
    with context.lock:
        pool.adjust(0 if context.closed else context.controller.num_ready())
    from tune.backends.ray.dispatcher import Dispatcher
    from tune.backends.ray.tuner import run_tuner

    try:
        # Workers wait for the driver to take each message, so the time in which it is frozen is not theirs.
        now = held.enter_context(awake_clock())
        dispatcher = Dispatcher(pool, context.controller, context.lock, context.before_early_end, now)
        run_tuner(dispatcher, cluster, callbacks)
    finally:
        pool.dismiss()


class _Log(io.TextIOBase):
    """A text stream that appends to the sweep's log, with credentials hidden."""

    def __init__(self, path: Path, echo: TextIO | None) -> None:
        self._path, self._echo = path, echo

    def write(self, text: str) -> int:
        # A failure to log, on a full disk or in a folder that is gone, must not end the sweep.
        with contextlib.suppress(OSError), self._path.open("a", errors="backslashreplace") as file:
            file.write(redact(text))
            if self._echo is not None:
                self._echo.write(redact(text))
        return len(text)


@contextlib.contextmanager
def diverted_to(path: Path, echo: bool) -> Iterator[None]:
    log = _Log(path, sys.stderr if echo else None)
    with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        yield
