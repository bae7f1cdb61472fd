"""The engine for sweeps. Ray runs on a thread, so that the main one always answers a signal."""

import contextlib
import threading
import time

from tune.driver.conduct import Launching
from tune.driver.signals import reclaim_sigterm
from tune.messages import threads_for
from tune.search.endings import Ending
from tune.shipping.snapshot import Snapshot
from tune.sources import PinnedSources, project_folders, read_sources
from tune.terminal.noise import diverted_to

# After a signal, the time for results that are on their way to be recorded.
_LAST_RESULTS_SECONDS = 1.5


class RayEngine:
    def __init__(self, code: Snapshot | None = None) -> None:
        self._code = code
        self._thread: threading.Thread | None = None
        self._over = threading.Event()
        self._released = threading.Event()
        self._error: BaseException | None = None
        self._interrupted_at: float | None = None
        self._quiet = contextlib.ExitStack()

    def run(self, launching: Launching) -> None:
        view, referee = launching.view, launching.referee
        self._quiet.enter_context(diverted_to(referee.record.folder.log, echo=view.verbosity > 1))
        self._thread = threading.Thread(target=self._work, args=[launching], name="sweep", daemon=True)
        self._thread.start()
        with view.live():
            while not self._over.wait(0.25):
                reclaim_sigterm()
                if self._interrupted_at is not None:
                    referee.ending = Ending("interrupted")
                    if not launching.begun or time.monotonic() - self._interrupted_at > _LAST_RESULTS_SECONDS:
                        return
                with launching.lock:
                    view.refresh(referee.record, referee.seconds)
        if self._error is not None and self._interrupted_at is None:
            raise self._error

    def interrupt(self) -> None:
        self._interrupted_at = time.monotonic()

    def release(self) -> None:
        """Gives back what it started. A process that is about to exit can skip this."""
        self._released.set()
        if self._thread is not None:
            self._thread.join()
        self._quiet.close()

    def _work(self, launching: Launching) -> None:
        # An embedded Ray dies with the thread that started it, so this one stays until it is released.
        with contextlib.ExitStack() as held:
            try:
                _sweep(launching, held, self._code)
            except BaseException as error:
                self._error = error
            self._over.set()
            self._released.wait()


def _sweep(launching: Launching, held: contextlib.ExitStack, code: Snapshot | None) -> None:
    # Each import takes a second or more, and is made as late as it can be, while other processes start.
    from tune.cluster.connection import connect

    record, launch, view = launching.referee.record, launching.opened.launch, launching.view
    # Before Ray's start, during which the user may well go back to the editor.
    sources = read_sources(project_folders(record.space.trainable, launch.workdir))
    cluster = held.enter_context(connect(threads_for(record.space.resources.cpus)))
    from tune.cluster.capacity import describe_nodes, live_nodes, may_miss_gpus, plan_slots

    nodes = live_nodes()
    plan = plan_slots(record.space, nodes, cluster.growth())
    size = f" ({describe_nodes(nodes, plan.growth)})" if cluster.spread else ""
    view.note(f"Running on {cluster.describe()}{size}: {plan.describe()}.")
    if may_miss_gpus(record.space, plan, nodes):
        view.warn("No node with a GPU has joined yet, so trials get none. To wait for one: resources.gpus=1")
    if cluster.spread and code is None:
        code = Snapshot.of(launch.workdir)
        view.note(code.describe())
        if code.locate(record.space.trainable, code.root) is None:
            view.warn(
                f"{record.space.trainable} is not among those files, so each node must have it already."
            )
    from tune.cluster.depot import start_depot
    from tune.cluster.pool import Pool
    from tune.cluster.site import Supplies

    launching.begin()
    pinned = PinnedSources(cluster.scratch / "sources")
    pinned.add(sources)
    supplies = Supplies(code and start_depot(code), record.space.runtime, launch.time, pinned)
    pool = held.enter_context(Pool(cluster, plan, record, launch.workdir, supplies, view))
    with launching.lock:
        pool.adjust(0 if launching.closed else launching.referee.demand())
    from tune.cluster.dispatch import Dispatcher
    from tune.cluster.tuner import run_tuner

    try:
        run_tuner(Dispatcher(pool, launching.referee, launching.lock), cluster)
    finally:
        pool.dismiss()
