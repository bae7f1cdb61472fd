"""Keeps as many slots as there is work and room for."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import ray

from tune.backends.ray.capacity import NodeCount, SlotPlan, describe_nodes
from tune.backends.ray.connection import Cluster
from tune.backends.ray.mailbox import DRIVER, Mailbox
from tune.backends.ray.messages import WorkerReady
from tune.backends.ray.slot import Slot
from tune.backends.ray.worker import WorkerConfig
from tune.backends.ray.worker_env import RuntimeSpec
from tune.errors import SweepError
from tune.protocol.job import Program
from tune.reporting.view import View
from tune.storage.record import Record
from tune.system.periodic import every
from tune.worker.supervisor import sharing

_MOST_FAILED_STARTS = 3
_SECONDS_BETWEEN_NODE_COUNTS = 2
_SECONDS_FOR_A_TRUE_COUNT = 3
_SECONDS_FOR_TRAINERS_TO_END = 90
_BUSY = "Waiting for {} to be free on the cluster."


def resize(slots: Sequence[Slot], most: int, num_ready: int, soon_free: int) -> tuple[list[Slot], int]:
    """The idle slots to retire, and how many to start.

    Args:
        slots: Those in service, including any that are still starting.
        most: How many the cluster has room for.
        num_ready: How many jobs could start now.
        soon_free: How many busy slots are about to end their job.
    """
    free = sorted((slot for slot in slots if not slot.busy), key=lambda slot: not slot.ready)
    return free[num_ready:], max(0, min(num_ready - len(free) - soon_free, most - len(slots)))


class Pool:
    """The slots of one launch, and their mailbox."""

    def __init__(
        self,
        cluster: Cluster,
        plan: SlotPlan,
        record: Record,
        workdir: Path,
        runtime_spec: RuntimeSpec,
        view: View,
    ) -> None:
        self._cluster, self._plan, self._record = cluster, plan, record
        self._workdir, self._runtime_spec, self._view = workdir, runtime_spec, view
        # A thread replaces the first, since `adjust` runs under the driver's lock and Ray's head may be slow.
        self._count = self._counted = NodeCount.now()
        self._nodes = describe_nodes(self._count.live, plan.autoscaling)
        self._said_waiting = False
        self._mailbox, self._serving = Mailbox(), contextlib.ExitStack()
        self._slots: dict[int, Slot] = {}
        self._numbers = itertools.count()
        self._failed_starts = 0
        self._lost_before: dict[int, int] = {}
        self._ended_at: dict[int, float] = {}

    def __enter__(self) -> Self:
        # Ray's count lags a little behind what has just been freed.
        deadline = time.monotonic() + _SECONDS_FOR_A_TRUE_COUNT
        while self._plan.slots and not self._plan.fits_in(ray.available_resources()):
            if time.monotonic() > deadline:
                self._say_waiting(_BUSY)
                break
            time.sleep(0.05)
        self._serving.enter_context(sharing(self._cluster.scratch / "cache"))  # so that it outlasts each slot
        self._serving.enter_context(every(_SECONDS_BETWEEN_NODE_COUNTS, self._count_nodes))
        self.route = self._serving.enter_context(self._mailbox.serving(self._cluster.spread))
        return self

    def __exit__(self, *_: object) -> None:
        """A trainer that is cut off can leak its resources, so each gets the time to end by itself."""
        self.dismiss()
        deadline = time.monotonic() + _SECONDS_FOR_TRAINERS_TO_END
        for slot in self._slots.values():
            slot.thread.join(max(0.0, deadline - time.monotonic()))
        self._serving.close()
        if self._runtime_spec.file_server is not None:
            ray.kill(self._runtime_spec.file_server)

    def dismiss(self) -> None:
        with contextlib.suppress(Exception):  # Ray itself may be gone
            for slot in self._in_service():
                slot.kill() if slot.busy else slot.retire()

    def idle(self) -> Slot | None:
        return next((slot for slot in self._in_service() if slot.ready and not slot.busy), None)

    def post(self, message: Any, address: Hashable = DRIVER) -> None:
        self._mailbox.post(address, message)

    @contextlib.contextmanager
    def listening(
        self, deliver: Callable[[Any], None], guarded: Callable[[], AbstractContextManager[None]]
    ) -> Iterator[None]:
        """Meanwhile a thread delivers the messages for the driver. Its error is raised under `guarded`."""
        over = threading.Event()

        def listen() -> None:
            try:
                while (messages := self._mailbox.collect()) and not over.is_set():
                    for message in messages:
                        deliver(message)
            except Exception as error:
                if not over.is_set():
                    with guarded():
                        raise SweepError(
                            f"The driver has lost its connection to the workers: {error}"
                        ) from None

        threading.Thread(target=listen, name="messages", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def on_ready(self, ready: WorkerReady) -> None:
        if ready.trouble:
            raise SweepError(ready.trouble)
        if slot := self._slots.get(ready.slot):
            slot.workers[ready.rank] = ready.actor
            slot.nodes.add(ready.node)
            if slot.ready:
                self._failed_starts, self._said_waiting = 0, False

    def on_lost(self, number: int) -> None:
        """For a slot with no job. One that never started is counted by `adjust`."""
        if (slot := self._slots.get(number)) and slot.ready:
            slot.kill()

    def adjust(self, num_ready: int, soon_free: int = 0) -> None:
        """Starts and retires slots. The arguments are those of `resize`."""
        self._remove_ended()
        if self._count is not self._counted:
            self._fit_to_nodes()
        surplus, missing = resize(self._in_service(), self._plan.wanted, num_ready, soon_free)
        for slot in surplus:
            slot.retire()
        if num_ready and not self._plan.slots:
            self._say_waiting("Waiting for a node to join: a trial needs {}.")
        for _ in range(missing):
            self._start()

    def _count_nodes(self) -> None:
        with contextlib.suppress(Exception):  # the slots will tell if Ray is gone
            self._count = NodeCount.now()

    def _fit_to_nodes(self) -> None:
        self._counted = self._count
        nodes = self._counted.live
        self._plan = self._plan.fitted(nodes)
        before, self._nodes = self._nodes, describe_nodes(nodes, self._plan.autoscaling)
        if self._nodes != before:
            self._view.note(f"The cluster now has {self._nodes}: {self._plan.describe()}.")

    def _say_waiting(self, text: str) -> None:
        if not self._said_waiting and not any(slot.ready for slot in self._in_service()):
            self._said_waiting = True
            self._view.warn(text.format(self._plan.describe_one()))

    def _in_service(self) -> list[Slot]:
        return [slot for slot in self._slots.values() if not slot.retired]

    def _start(self) -> None:
        number, record = next(self._numbers), self._record
        import_path = [entry for entry in sys.path if entry]
        environment = self._cluster.environment
        config = WorkerConfig(
            self.route,
            number,
            record.folder,
            Program.of(record.config, self._workdir, record.header.hash_seed),
            import_path,
            environment,
            self._runtime_spec,
            gpus=self._plan.gpus,
            warm=record.config.warm,
            cache=self._cluster.scratch / "cache",
            fit_settings=record.config.params.fixed() if record.config.trainable == "tune.fit" else {},
        )
        self._lost_before[number] = self._count.lost
        self._slots[number] = Slot(config, self._plan, self._cluster, self._mailbox)

    def _remove_ended(self) -> None:
        for slot in [slot for slot in self._slots.values() if not slot.thread.is_alive()]:
            ended_at = self._ended_at.setdefault(slot.number, time.monotonic())
            if not (slot.retired or slot.ready) and self._count.time < ended_at:
                continue  # until the next count shows whether its node was lost
            del self._slots[slot.number], self._ended_at[slot.number]
            # A lost node takes all the slots that were starting on it, which says nothing of the next ones.
            if self._lost_before.pop(slot.number) < self._count.lost or slot.retired or slot.ready:
                continue
            print(f"Slot {slot.number} did not start: {slot.error}", file=sys.stderr)
            if "WorkerGroupStartupTimeoutError" in repr(getattr(slot.error, "controller_failure", None)):
                self._say_waiting(_BUSY)
                continue
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS * max(1, min(2, self._plan.slots)):
                raise SweepError(
                    f"Workers keep dying before their first trial. See {self._record.folder.log}"
                )
