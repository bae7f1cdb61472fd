"""The actor through which the driver and the workers talk. `ray.train.report` is too slow, and one-way."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

# The driver's address. A worker's is `(slot, rank)`, and a relay's is the id of its Tune trial.
DRIVER = "driver"


class Mailbox:
    """A queue of messages for each address."""

    def __init__(self) -> None:
        self._messages: dict[Hashable, list[Any]] = defaultdict(list)
        self._arrivals: dict[Hashable, asyncio.Event] = defaultdict(asyncio.Event)

    async def post(self, addresses: list[Hashable], message: Any, after: None = None) -> None:
        for address in addresses:
            self._messages[address].append(message)
            self._arrivals[address].set()

    async def collect(self, address: Hashable) -> list[Any]:
        """Waits for at least one message, and takes all that are there."""
        while not self._messages[address]:
            self._arrivals[address].clear()
            await self._arrivals[address].wait()
        return self._messages.pop(address)


class Sender:
    """Posts in order, and without waiting: a signal may end the mailbox while the driver holds its lock."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox
        self._last: Any = None

    def post(self, addresses: list[Hashable], message: Any) -> None:
        # An async actor may take calls out of order, but Ray holds a call until its arguments are there.
        self._last = self._mailbox.post.remote(addresses, message, after=self._last)


def start_beside_driver(actor: type, *args: Any, max_concurrency: int) -> Any:
    beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_concurrency": max_concurrency, "scheduling_strategy": beside_driver}
    return ray.remote(actor).options(**options).remote(*args)


def start_mailbox() -> Any:
    return start_beside_driver(Mailbox, max_concurrency=100_000)
