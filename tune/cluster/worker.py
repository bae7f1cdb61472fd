"""The loop that each TorchTrainer worker runs: it serves trial after trial."""

import contextlib
import gc
import importlib
import logging
import os
import socket
import sys
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray

from tune.cluster.gpu import Devices
from tune.cluster.mailbox import HALT, LOBBY, QUIT, Arrived, Left
from tune.cluster.signals import handlers_from_any_thread
from tune.cluster.site import Site, Supplies
from tune.environment import Environment, set_environment
from tune.errors import SweepError
from tune.layout import SweepFolder, TrialFolder
from tune.messages import Exited, Job, Link, Message, Noticed
from tune.trial import Team
from tune.trial.importing import load_trainable
from tune.trial.reuse import WarmProcess
from tune.trial.surroundings import logging_to, printing_to

_GIGABYTE = 2**30


@dataclass(frozen=True)
class Post:
    """Where a worker stands, and whom it serves."""

    mailbox: Any
    slot: int
    folder: SweepFolder
    trainable: str
    metric: str
    workdir: Path
    import_path: list[str]
    environment: Environment
    supplies: Supplies


class MailLink:
    def __init__(self, post: Post, rank: int) -> None:
        self._mailbox, self._slot, self._address = post.mailbox, post.slot, (post.slot, rank)
        self._letters: deque[Any] = deque()
        self._halted = False
        self._next = self._mailbox.collect.remote(self._address)

    def post(self, address: Any, letter: Any) -> None:
        # Waited for, because an async actor may otherwise take calls out of order.
        ray.get(self._mailbox.post.remote([address], letter))

    def send(self, message: Message) -> None:
        # The end of a trial is announced by `serve`, after the clean-up.
        if not isinstance(message, Exited):
            self.post(self._slot, message)

    def receive(self) -> Any:
        while not self._letters:
            self._collect()
        return self._letters.popleft()

    def verdict(self) -> bool:
        return self.receive() is True

    def halted(self) -> bool:
        if ray.wait([self._next], timeout=0)[0]:
            self._collect()
        return self._halted

    def _collect(self) -> None:
        letters = ray.get(self._next)
        self._next = self._mailbox.collect.remote(self._address)
        for letter in letters:
            # A budget halts the search, but reruns may follow it.
            self._halted = letter == HALT or (self._halted and not isinstance(letter, Job))
        self._letters.extend(letter for letter in letters if letter != HALT)


def serve(config: dict[str, Post]) -> None:
    post = config["post"]
    set_environment(post.environment)
    del sys.argv[1:]
    sys.path += [entry for entry in post.import_path if entry not in sys.path]
    devices = Devices()
    team = Team.join(devices.first)
    if team.size > 1 and team.device.type == "cpu":
        os.environ["ACCELERATE_USE_CPU"] = "true"  # or a Hugging Face Trainer would not join the other ranks
    link = MailLink(post, team.rank)
    context = ray.get_runtime_context()
    arrived = partial(Arrived, post.slot, team.rank, context.current_actor, context.get_node_id())
    try:
        site = Site(post.supplies, post.folder, post.trainable, post.workdir)
    except (SweepError, OSError) as error:
        return link.post(LOBBY, arrived(f"On {socket.gethostname()}: {error}"))
    process = WarmProcess(post.metric)
    logging.root.handlers.clear()  # as in a new process, where `logging.basicConfig` takes effect
    with process.watching(), handlers_from_any_thread():
        _warm_up(site)
        link.post(LOBBY, arrived())
        _serve_trials(post, site, link, team, devices, process)
    return None


def _serve_trials(
    post: Post, site: Site, link: MailLink, team: Team, devices: Devices, process: WarmProcess
) -> None:
    settled_memory = None
    while (job := link.receive()) != QUIT:
        exited = site.host(job, link, team.rank, partial(_run, team, devices, process))
        if exited.error and team.size > 1:
            # The other ranks may be stuck in a collective, so nothing that could wait for them is safe.
            link.post(post.slot, Left(exited, reusable=False))
            continue
        healthy = devices.clean_up()
        memory, machine = psutil.Process().memory_info().rss, psutil.virtual_memory()
        settled_memory = settled_memory or memory
        share = machine.total * job.threads / (psutil.cpu_count() or 1)
        leaky = leaks(memory - settled_memory, share, machine.available / machine.total)
        link.post(post.slot, Left(exited, reusable=healthy and not leaky))


def leaks(grown: float, share: float, free_fraction: float) -> bool:
    """Whether a worker's growth since its first trial is a danger, given its share of the machine's bytes."""
    return grown > max(_GIGABYTE, share / 8) or (grown > _GIGABYTE / 4 and free_fraction < 0.15)


def _run(team: Team, devices: Devices, process: WarmProcess, job: Job, link: Link) -> Exited:
    log = TrialFolder(job.folder).log
    if devices.unusable:
        link.send(Noticed(f"torch cannot use the GPUs of {socket.gethostname()}, so it trains on the CPU."))
    with printing_to(log, hang_after=job.seconds_left):
        with logging_to(log, team.rank):
            logging.getLogger("tune.trial").info("running on %s, %s", socket.gethostname(), team.device)
        exited = process.run(job, team, link)
        with logging_to(log, team.rank):
            devices.report_peak(team.rank, link)
    return exited


def _warm_up(site: Site) -> None:
    """Pays for the imports before any trial's clock runs. The first trial will report an error here."""
    gc.disable()
    with (
        contextlib.suppress(Exception, SystemExit),
        printing_to(site.log),
        contextlib.chdir(site.workdir),
    ):
        load_trainable(site.trainable, site.workdir)
        importlib.import_module("torch._dynamo")  # the first optimizer does
    # Imported modules never become garbage, and walking them would cost every collection 0.1 s.
    gc.freeze()
    gc.enable()
