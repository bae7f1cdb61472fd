"""The loop that each TorchTrainer worker runs: it takes job after job, and has each run in a new process.

The worker itself runs none of the user's code, except under `warm: false`, where it runs one job and ends.
"""

import contextlib
import logging
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch

from tune.config.command import RUNNER
from tune.errors import SweepError
from tune.executors.ray.forking import forking_python
from tune.executors.ray.gpu import Devices
from tune.executors.ray.mailbox import Route
from tune.executors.ray.signals import handlers_from_any_thread
from tune.executors.ray.train_answers import TrainAnswers
from tune.executors.ray.worker_env import RuntimeSpec, WorkerEnv
from tune.loop.components import import_named
from tune.protocol import (
    STOP,
    Channel,
    Decision,
    Exited,
    FromSlot,
    Halt,
    Job,
    Kill,
    Message,
    Quit,
    Reply,
    ToWorker,
    Warned,
    WorkerDone,
    WorkerReady,
)
from tune.storage.layout import SweepFolder
from tune.system.environment import Environment, set_environment
from tune.system.supervisor import sharing
from tune.trial import DistContext, caching
from tune.trial.compat.stdlib import import_pinned
from tune.trial.distributed import start_group
from tune.trial.importing import load_trainable
from tune.trial.output import printing_to
from tune.trial.porting import as_under_torchrun
from tune.worker.launcher import Launcher
from tune.worker.messages import TemplateSpec
from tune.worker.running import run_job


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to start: its slot, the way to the mailbox and the trainable."""

    route: Route
    slot: int
    folder: SweepFolder
    trainable: str
    workdir: Path
    import_path: list[str]
    environment: Environment
    runtime_spec: RuntimeSpec
    gpus: float
    torchrun: bool
    warm: bool
    hash_seed: int
    # Where `tune.cache` stores its results, on each node.
    cache: Path
    # For `trainable: tune.fit`, the parameters that all trials share. They name further modules.
    fit_settings: dict[str, Any]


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
                if message in (Quit(), Kill(self._number or 0)):
                    return STOP
                if isinstance(message, Reply) and message.number == self._number:
                    self._messages.remove(message)
                    return message.decision
            self._collect()

    def halted(self) -> bool:
        return self._has(Halt(self._number or 0))

    def is_killed(self) -> bool:
        return self._has(Kill(self._number or 0))

    def _has(self, wanted: ToWorker) -> bool:
        if Quit() not in self._messages and self._mailbox.is_answered():
            self._collect()
        return wanted in self._messages

    def _collect(self) -> None:
        self._messages.extend(self._mailbox.take())
        if Quit() not in self._messages:  # else a thread of the driver would wait for messages in vain
            self._mailbox.ask(self._address)


def serve(train_loop_config: dict[str, WorkerConfig]) -> None:
    config = train_loop_config["config"]
    set_environment(config.environment)
    del sys.argv[1:]
    sys.path += [entry for entry in config.import_path if entry not in sys.path]
    devices = Devices()
    channel = MailboxChannel(config, devices.placement.rank)
    context = ray.get_runtime_context()
    ready = partial(
        WorkerReady, config.slot, devices.placement.rank, context.current_actor, context.get_node_id()
    )
    try:
        env = WorkerEnv(config.runtime_spec, config.folder, config.trainable, config.workdir)
    except (SweepError, OSError) as error:
        return channel.post(ready(f"On {socket.gethostname()}: {error}"))
    runner = _in_new_processes if config.warm else _in_this_process
    with runner(config, env, devices, channel) as run:
        channel.post(ready())
        while job := channel.next_job():
            if devices.unusable:
                fix = "On a cluster, start Ray there with --num-gpus=0 to keep GPU trials away."
                host = socket.gethostname()
                channel.send(Warned(f"torch cannot use the GPUs of {host}, so it trains on the CPU. {fix}"))
            exited = env.host(job, channel, devices.placement.rank, run)
            channel.send(WorkerDone(replace(exited, gpu=exited.gpu and devices.with_cluster(exited.gpu))))
    return None


@contextlib.contextmanager
def _in_new_processes(
    config: WorkerConfig, env: WorkerEnv, devices: Devices, mailbox: MailboxChannel
) -> Iterator[Callable[[Job, Channel], Exited]]:
    is_command = config.trainable == RUNNER
    spec = TemplateSpec(
        env.trainable,
        env.workdir,
        config.cache,
        env.sources,
        config.hash_seed,
        devices.placement,
        config.torchrun,
        is_command=is_command,
        log=env.log,
        prepare=None if is_command else TrainAnswers.of_this_worker(devices.assigned).install,
        # Unpickling this imports the built-in loop, which `tune.fit` would otherwise do in each attempt.
        import_more=None if is_command else partial(import_named, config.fit_settings),
    )
    # The fork server has imported torch without the space's `runtime`. And CUDA is safest without it.
    runtime = config.runtime_spec.runtime
    is_plain = not (config.gpus or (runtime and (runtime.env or runtime.pip)))
    with Launcher(spec, forking_python() if is_plain else None) as launcher, sharing(config.cache):
        launcher.warm_up()
        yield partial(launcher.run, is_to_end=mailbox.is_killed)


@contextlib.contextmanager
def _in_this_process(
    config: WorkerConfig, env: WorkerEnv, devices: Devices, mailbox: MailboxChannel
) -> Iterator[Callable[[Job, Channel], Exited]]:
    placement, device = devices.placement, torch.device(devices.placement.devices[0])
    if device.type == "cuda" and config.trainable != RUNNER:
        torch.cuda.set_device(device)
        if placement.size == 1:  # Ray has started gloo, since only this process knows that it has NCCL
            torch.distributed.destroy_process_group()
            start_group(cuda=True)
    dist_context = DistContext.join(device)
    logging.root.handlers.clear()  # as in a new process, where `logging.basicConfig` takes effect
    import_pinned(env.sources)
    caching.store_in(config.cache, placement.rank)
    with handlers_from_any_thread(), sharing(config.cache):
        # Before the trial's clock runs. The trial will report an error here.
        with (
            contextlib.suppress(Exception, SystemExit),
            printing_to(env.log),
            contextlib.chdir(env.workdir),
            as_under_torchrun(dist_context, config.torchrun),
        ):
            load_trainable(env.trainable, env.workdir)
        yield lambda job, channel: run_job(job, channel, placement, lambda: dist_context, env.sources)
