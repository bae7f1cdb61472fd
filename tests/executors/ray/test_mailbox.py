"""The mailbox, as the driver posts to it."""

import os
import signal
import threading

import ray

from tune.executors.ray.mailbox import DRIVER, Mailbox, Sender, start_beside_driver


def test_posts_do_not_wait_for_a_silent_mailbox_and_arrive_in_order(shared_ray):
    class Findable(Mailbox):
        def pid(self):
            return os.getpid()

    mailbox = start_beside_driver(Findable, max_concurrency=100)
    pid, sender = ray.get(mailbox.pid.remote()), Sender(mailbox)
    posting = threading.Thread(target=lambda: [sender.post([DRIVER], n) for n in range(300)], daemon=True)
    os.kill(pid, signal.SIGSTOP)
    try:
        posting.start()
        posting.join(30)
        assert not posting.is_alive()
    finally:
        os.kill(pid, signal.SIGCONT)
    arrived = []
    while len(arrived) < 300:
        arrived += ray.get(mailbox.collect.remote(DRIVER), timeout=30)
    ray.kill(mailbox)
    assert arrived == list(range(300))
