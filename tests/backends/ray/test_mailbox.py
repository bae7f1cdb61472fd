"""The mailbox, reached as from the driver's node and as from another."""

import threading
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sweeps import wait_for
from tune.backends.ray.mailbox import DRIVER, ByBridge, BySocket, Mailbox

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.mark.parametrize("way", [BySocket, ByBridge])
def test_messages_keep_their_order_and_a_post_waits_for_no_receiver(way):
    mailbox = Mailbox()
    with mailbox.serving(other_nodes=way is ByBridge) as route:
        ranks = [replace(route, node="another").connect() for _ in range(2)]
        assert isinstance(ranks[0], way)

        for number in range(90):
            ranks[number % 3].post(number) if number % 3 < 2 else mailbox.post(DRIVER, number)
        assert mailbox.collect() == [*range(90)]

        ranks[0].ask((0, 0))
        assert not ranks[0].is_answered()
        sent = [[number, "x" * 100_000] for number in range(50)]  # far more than a socket holds
        for message in sent:
            mailbox.post((0, 0), message)
        sent[0].append("changed after it was posted")
        wait_for(ranks[0].is_answered)
        arrived = ranks[0].take()
        while len(arrived) < len(sent):
            ranks[0].ask((0, 0))
            arrived += ranks[0].take()
        assert arrived == [message[:2] for message in sent]


def test_threads_can_post_at_once():
    mailbox = Mailbox()
    with mailbox.serving(other_nodes=False) as route:
        worker = route.connect()

        def post(name):
            for number in range(20):
                worker.post((name * 100_000, number))

        threads = [threading.Thread(target=post, args=[name], daemon=True) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
        assert sorted(mailbox.collect()) == [(name * 100_000, n) for name in "abc" for n in range(20)]


def test_it_is_private_and_leaves_nothing_behind():
    mailbox, before = Mailbox(), set(threading.enumerate())
    with mailbox.serving(other_nodes=False) as route:
        assert Path(route.path).parent.stat().st_mode & 0o077 == 0
        worker = route.connect()
        worker.ask((0, 0))
        worker.post("so both connections are being served")
    for waiting in (worker.take, mailbox.collect):
        with pytest.raises((EOFError, ConnectionResetError)):  # the second if the question was still unread
            waiting()
    del worker, waiting
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert not Path(route.path).parent.exists()
