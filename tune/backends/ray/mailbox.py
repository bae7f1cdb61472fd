"""How the driver, the workers and the relays talk. `ray.train.report` is too slow, and one-way.

The messages wait in the driver. Processes on its node reach them through a Unix socket, which takes a
fraction of the CPU time of a call to an actor. Workers on other nodes go by way of an actor on that node.
"""

import asyncio
import contextlib
import pickle
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener
from queue import SimpleQueue
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tune.system.process import temporary_folder

# The driver's address. A worker's is `(slot, rank)`, and a relay's is the id of its Tune trial.
DRIVER = "driver"
_MOST_WORKERS = 100_000


class Mailbox:
    """A queue of messages for each address. Those of all senders keep the order in which they were posted."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, SimpleQueue[bytes]] = {}
        self._closed = False

    def post(self, address: Hashable, message: Any) -> None:
        """Never waits, whatever the state of the receiver."""
        self._queue(address).put(pickle.dumps(message))

    def collect(self) -> list[Any]:
        """Waits for messages to the driver, and takes all that are there. Raises EOFError once closed."""
        return [*map(pickle.loads, self._take(DRIVER))]

    @contextlib.contextmanager
    def serving(self, other_nodes: bool) -> Iterator["Route"]:
        """Meanwhile other processes can reach it. Afterwards it is closed."""
        with contextlib.ExitStack() as stack:
            # The folder is private to this user, and with it the socket.
            path = f"{stack.enter_context(temporary_folder(for_sockets=True))}/mailbox"
            accepting = threading.Thread(
                target=self._accept, args=[Listener(path, backlog=1024)], name="mailbox", daemon=True
            )
            accepting.start()
            stack.callback(self._stop, accepting, path)
            bridge = start_beside_driver(Bridge, path, max_concurrency=_MOST_WORKERS) if other_nodes else None
            if bridge is not None:
                stack.callback(ray.kill, bridge)
            yield Route(path, ray.get_runtime_context().get_node_id(), bridge)

    def _stop(self, accepting: threading.Thread, path: str) -> None:
        self._close()
        with contextlib.suppress(OSError):
            Client(path).close()  # nothing else ends a wait in `accept`
            accepting.join()

    def _close(self) -> None:
        self._closed = True
        for queue in [*self._queues.values()]:
            queue.put(b"")

    def _queue(self, address: Hashable) -> SimpleQueue[bytes]:
        return self._queues.setdefault(address, SimpleQueue())

    def _take(self, address: Hashable) -> list[bytes]:
        queue = self._queue(address)
        taken = [] if self._closed else [queue.get(), *(queue.get() for _ in range(queue.qsize()))]
        if self._closed:
            raise EOFError("the mailbox is closed")
        return taken

    def _accept(self, listener: Listener) -> None:
        try:
            with listener:
                while not self._closed:
                    threading.Thread(target=self._serve, args=[listener.accept()], daemon=True).start()
        finally:
            self._close()  # after an error too, so that the sweep ends and does not wait for ever

    def _serve(self, connection: Connection) -> None:
        """A request is a pickled message for the driver, or an address whose messages are wanted."""
        with connection, contextlib.suppress(EOFError, OSError):
            while True:
                if isinstance(request := connection.recv(), bytes):
                    self._queue(DRIVER).put(request)
                    connection.send(None)
                else:
                    connection.send(self._take(request))


class BySocket:
    """Reaches the mailbox from the driver's node. Any thread may post, while one asks and takes."""

    def __init__(self, path: str) -> None:
        self._posts, self._posting, self._asks = Client(path), threading.Lock(), Client(path)

    def post(self, message: Any) -> None:
        """Returns once the driver has it, so that nothing which follows from it can come first."""
        self.post_pickled(pickle.dumps(message))

    def post_pickled(self, message: bytes) -> None:
        with self._posting:
            self._posts.send(message)
            self._posts.recv()

    def ask(self, address: Hashable) -> None:
        """Asks for the next messages to that address."""
        self._asks.send(address)

    def is_answered(self) -> bool:
        return self._asks.poll()

    def take(self) -> list[Any]:
        """Waits for the messages that were asked for."""
        return [*map(pickle.loads, self._asks.recv())]


class Bridge:
    """The actor that posts and asks for workers on other nodes."""

    def __init__(self, path: str) -> None:
        self._path, self._socket = path, BySocket(path)
        self._threads = ThreadPoolExecutor(_MOST_WORKERS)

    async def post(self, message: bytes) -> None:
        self._socket.post_pickled(message)

    async def take(self, address: Hashable) -> list[bytes]:
        return await asyncio.wrap_future(self._threads.submit(self._take, address))

    def _take(self, address: Hashable) -> list[bytes]:
        with Client(self._path) as connection:
            connection.send(address)
            return list(connection.recv())


class ByBridge:
    """As `BySocket`, from another node."""

    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge

    def post(self, message: Any) -> None:
        ray.get(self._bridge.post.remote(pickle.dumps(message)))

    def ask(self, address: Hashable) -> None:
        self._answer = self._bridge.take.remote(address)

    def is_answered(self) -> bool:
        return bool(ray.wait([self._answer], timeout=0)[0])

    def take(self) -> list[Any]:
        return [*map(pickle.loads, ray.get(self._answer))]


@dataclass(frozen=True)
class Route:
    """How a process finds the mailbox."""

    path: str
    node: str
    # None on a cluster that is only this machine.
    bridge: Any

    def connect(self) -> BySocket | ByBridge:
        is_near = self.bridge is None or ray.get_runtime_context().get_node_id() == self.node
        return BySocket(self.path) if is_near else ByBridge(self.bridge)


def start_beside_driver(actor: type, *args: Any, max_concurrency: int) -> Any:
    beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_concurrency": max_concurrency, "scheduling_strategy": beside_driver}
    return ray.remote(actor).options(**options).remote(*args)
