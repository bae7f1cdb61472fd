"""The loop that each TorchTrainer worker runs: it serves trial after trial."""

import contextlib
import gc
import logging
import socket
import sys
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
import ray

from tune.config.command import RUNNER
from tune.errors import SweepError
from tune.executors.ray.gpu import Devices
from tune.executors.ray.mailbox import Route
from tune.executors.ray.signals import handlers_from_any_thread
from tune.executors.ray.worker_env import RuntimeSpec, WorkerEnv
from tune.protocol import (
    STOP,
    Channel,
    Decision,
    Exited,
    FromSlot,
    Halt,
    Job,
    Message,
    Quit,
    Reply,
    ToWorker,
    Warned,
    WorkerDone,
    WorkerReady,
)
from tune.storage.layout import SweepFolder, TrialFolder
from tune.system.environment import Environment, set_environment
from tune.system.limits import memory_per_cpu
from tune.trial import DistContext
from tune.trial.clock import dumping_stacks_after
from tune.trial.compat.torch import import_compiler
from tune.trial.importing import load_trainable
from tune.trial.output import logging_to, printing_to
from tune.trial.porting import as_under_torchrun
from tune.trial.reuse import WarmProcess

_GIGABYTE = 2**30


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to start: its slot, the way to the mailbox and the trainable."""

    route: Route
    slot: int
    folder: SweepFolder
    trainable: str
    metric: str
    workdir: Path
    import_path: list[str]
    environment: Environment
    runtime_spec: RuntimeSpec
    gpus: float
    torchrun: bool


class MailboxChannel:
    """A worker's end of the mailbox. Messages for any job but its present one are dropped."""

    def __init__(self, config: WorkerConfig, rank: int) -> None:
        self._mailbox, self._slot, self._address = config.route.connect(), config.slot, (config.slot, rank)
        self._messages: deque[ToWorker] = deque()
        self._number: int | None = None
        self._mailbox.ask(self._address)

    def post(self, message: WorkerReady | FromSlot) -> None:
        self._mailbox.post(message)

    def send(self, message: Message | WorkerDone) -> None:
        # The end of a job is announced by `WorkerDone`, after the clean-up.
        if not isinstance(message, Exited):
            self.post(FromSlot(self._slot, self._number, message))

    def next_job(self) -> Job | None:
        """Waits for one. None when the worker is to quit."""
        while True:
            while not self._messages:
                self._collect()
            if isinstance(message := self._messages.popleft(), Quit):
                return None
            if isinstance(message, Job):
                self._number = message.number
                return message

    def decision(self) -> Decision:
        while True:
            for message in self._messages:
                if isinstance(message, Quit):
                    return STOP
                if isinstance(message, Reply) and message.number == self._number:
                    self._messages.remove(message)
                    return message.decision
            self._collect()

    def halted(self) -> bool:
        if Quit() not in self._messages and self._mailbox.is_answered():
            self._collect()
        return any(isinstance(message, Halt) and message.number == self._number for message in self._messages)

    def _collect(self) -> None:
        self._messages.extend(self._mailbox.take())
        if Quit() not in self._messages:  # else a thread of the driver would wait for messages in vain
            self._mailbox.ask(self._address)


def serve(train_loop_config: dict[str, WorkerConfig]) -> None:
    config = train_loop_config["config"]
    set_environment(config.environment)
    del sys.argv[1:]
    sys.path += [entry for entry in config.import_path if entry not in sys.path]
    devices = Devices(config.gpus)
    dist_context = DistContext.join(devices.first)
    devices.tell_accelerate(dist_context.size)
    channel = MailboxChannel(config, dist_context.rank)
    context = ray.get_runtime_context()
    ready = partial(WorkerReady, config.slot, dist_context.rank, context.current_actor, context.get_node_id())
    try:
        env = WorkerEnv(config.runtime_spec, config.folder, config.trainable, config.workdir)
    except (SweepError, OSError) as error:
        return channel.post(ready(f"On {socket.gethostname()}: {error}"))
    process = WarmProcess(config.metric)
    logging.root.handlers.clear()  # as in a new process, where `logging.basicConfig` takes effect
    with process.watching(), handlers_from_any_thread():
        with as_under_torchrun(dist_context, config.torchrun):
            _warm_up(env)
        channel.post(ready())
        _serve_trials(env, channel, dist_context, devices, process)
    return None


def _serve_trials(
    env: WorkerEnv,
    channel: MailboxChannel,
    dist_context: DistContext,
    devices: Devices,
    process: WarmProcess,
) -> None:
    settled_memory, own = None, psutil.Process()
    while job := channel.next_job():
        exited = env.host(job, channel, dist_context.rank, partial(_run, dist_context, devices, process))
        while env.sources.edited:
            name = env.sources.edited.pop().name
            channel.send(
                Warned(f"{name} has changed since this launch began. Trials keep its earlier version.")
            )
        if exited.error and exited.how != "rejected" and dist_context.size > 1:
            # The other ranks may be stuck in a collective, so nothing that could wait for them is safe.
            channel.send(WorkerDone(exited, reusable=False))
            continue
        healthy = devices.memory.clean_up()
        memory, machine = own.memory_info().rss, psutil.virtual_memory()
        settled_memory = settled_memory or memory
        share = memory_per_cpu() * job.threads
        leaky = leaks(memory - settled_memory, share, machine.available / machine.total)
        channel.send(WorkerDone(exited, reusable=healthy and not (leaky or devices.memory.leaks)))


def leaks(grown: float, share: float, free_fraction: float) -> bool:
    """Whether a worker's growth since its first trial is a danger, given its share of the machine's bytes."""
    return grown > max(_GIGABYTE, share / 8) or (grown > _GIGABYTE / 4 and free_fraction < 0.15)


def _run(
    dist_context: DistContext, devices: Devices, process: WarmProcess, job: Job, channel: Channel
) -> Exited:
    log = TrialFolder(job.folder).log
    if devices.unusable:
        fix = "On a cluster, start Ray there with --num-gpus=0 to keep GPU trials away."
        channel.send(
            Warned(f"torch cannot use the GPUs of {socket.gethostname()}, so it trains on the CPU. {fix}")
        )
    limit = None if job.command else job.seconds_left
    with printing_to(log), dumping_stacks_after(limit, log, dist_context.rank):
        with logging_to(log, dist_context.rank):
            logging.getLogger("tune.trial").info(
                "running on %s, %s", socket.gethostname(), dist_context.device
            )
        exited = process.run(job, dist_context, channel)
        if job.command:
            return exited  # its GPU memory is not this process's
        if devices.memory.in_use:
            with logging_to(log, dist_context.rank):
                devices.report_peak(dist_context.rank, channel)
    return replace(exited, gpu=devices.use())


def _warm_up(env: WorkerEnv) -> None:
    """Pays for the imports before any trial's clock runs. The first trial will report an error here."""
    gc.disable()
    with (
        contextlib.suppress(Exception, SystemExit),
        printing_to(env.log),
        contextlib.chdir(env.workdir),
    ):
        load_trainable(env.trainable, env.workdir)
        if env.trainable != RUNNER:
            import_compiler()
    # Imported modules never become garbage, and walking them would cost every collection 0.1 s.
    gc.freeze()
    gc.enable()
