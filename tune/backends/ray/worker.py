"""The loop that each TorchTrainer worker runs: it takes job after job, and has each run in a new process.

The worker itself runs none of the user's code, except under `warm: false`, where it runs one job and ends.
"""

import contextlib
import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch

from tune.backends.ray.capacity import own_node
from tune.backends.ray.forking import forking_python
from tune.backends.ray.mailbox import Route
from tune.backends.ray.messages import FromSlot, Halt, Kill, Quit, Reply, ToWorker, WorkerReady
from tune.backends.ray.signals import handlers_from_any_thread
from tune.backends.ray.train_answers import TrainAnswers
from tune.backends.ray.worker_env import RuntimeSpec, WorkerEnv
from tune.compat.stdlib import import_pinned
from tune.distributed.context import DistContext, start_group
from tune.errors import SweepError
from tune.loop.components import import_named
from tune.protocol.job import Job, Program
from tune.protocol.messages import STOP, Channel, Decision, Exited, GpuUse, Message, Warned
from tune.storage.layout import SweepFolder
from tune.system.environment import Environment, set_environment
from tune.trial import caching
from tune.worker.launcher import Launcher
from tune.worker.messages import Placement, TemplateSpec
from tune.worker.running import run_job
from tune.worker.supervisor import sharing
from tune.worker.template import import_ahead


class Devices:
    """The devices that Ray assigned to this worker."""

    def __init__(self) -> None:
        # With CUDA_VISIBLE_DEVICES set, as under Slurm, Ray gives them in the order of a set.
        self.assigned = sorted(ray.train.torch.get_devices(), key=lambda device: device.index or 0)
        # Ray counts a machine's GPUs also where torch cannot use them.
        self.unusable = self.assigned[0].type == "cuda" and not torch.cuda.is_available()
        usable = ("cpu",) if self.unusable else tuple(map(str, self.assigned))
        context, store = ray.train.get_context(), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        rank, size = context.get_world_rank(), context.get_world_size()
        self.placement = Placement(usable, rank, size, store, has_group=True)
        os.environ["ACCELERATE_TORCH_DEVICE"] = usable[0]
        # Otherwise a Trainer would not join the other ranks, or would put its batches on a Mac's GPU.
        if usable[0] == "cpu" and (self.placement.size > 1 or torch.backends.mps.is_available()):
            os.environ["ACCELERATE_USE_CPU"] = "true"

    def with_cluster(self, use: GpuUse) -> GpuUse:
        """Adds what else limits the trials that could share a GPU."""
        node, gpus = own_node(), ray.cluster_resources().get("GPU", 1)
        return replace(use, cpus_per_gpu=node.get("CPU", 0) / node.get("GPU", 1), cluster_gpus=gpus)


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to start: its slot, the way to the mailbox and the trainable."""

    route: Route
    slot: int
    folder: SweepFolder
    program: Program
    import_path: list[str]
    environment: Environment
    runtime_spec: RuntimeSpec
    gpus: float
    warm: bool
    # Where `tune.cache` stores its results, on each node.
    cache: Path
    # For `trainable: tune.fit`, the parameters that all trials share. They name further modules.
    fit_settings: dict[str, Any]


class MailboxChannel(Channel):
    """A worker's end of the mailbox. Messages for any job but its present one are dropped."""

    def __init__(self, config: WorkerConfig, rank: int) -> None:
        self._mailbox, self._slot, self._address = config.route.connect(), config.slot, (config.slot, rank)
        self._messages: deque[ToWorker] = deque()
        self._job = 0
        self._mailbox.ask(self._address)

    def post(self, message: WorkerReady | FromSlot) -> None:
        self._mailbox.post(message)

    def send(self, message: Message) -> None:
        # The end of a job is announced by `end`, after the clean-up.
        if not isinstance(message, Exited):
            self.post(FromSlot(self._slot, self._job, message))

    def end(self, exited: Exited) -> None:
        self.post(FromSlot(self._slot, self._job, exited))

    def next_job(self) -> Job | None:
        """Waits for one. None when the worker is to quit."""
        while True:
            while not self._messages:
                self._collect()
            if isinstance(message := self._messages.popleft(), Quit):
                return None
            if isinstance(message, Job):
                self._job = message.id
                return message

    def decision(self) -> Decision:
        while True:
            for message in self._messages:
                if message in (Quit(), Kill(self._job)):
                    return STOP
                if isinstance(message, Reply) and message.job == self._job:
                    self._messages.remove(message)
                    return message.decision
            self._collect()

    def halted(self) -> bool:
        return self._has(Halt(self._job))

    def is_killed(self) -> bool:
        return self._has(Kill(self._job))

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
    rank = devices.placement.rank
    channel = MailboxChannel(config, rank)
    context = ray.get_runtime_context()
    ready = partial(WorkerReady, config.slot, rank, context.current_actor, context.get_node_id())
    try:
        env = WorkerEnv(config.runtime_spec, config.folder, config.program)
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
            exited = env.host(job, channel, rank, run)
            channel.end(replace(exited, gpu=exited.gpu and devices.with_cluster(exited.gpu)))
    return None


@contextlib.contextmanager
def _in_new_processes(
    config: WorkerConfig, env: WorkerEnv, devices: Devices, mailbox: MailboxChannel
) -> Iterator[Callable[[Job, Channel], Exited]]:
    is_command = config.program.command is not None
    spec = TemplateSpec(
        env.program,
        config.cache,
        env.sources,
        devices.placement,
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
    if device.type == "cuda" and not config.program.command:
        torch.cuda.set_device(device)
        if placement.size == 1:  # Ray has started gloo, since only this process knows that it has NCCL
            torch.distributed.destroy_process_group()
            start_group(cuda=True)
    dist_context = DistContext.join(device)
    logging.root.handlers.clear()  # as in a new process, where `logging.basicConfig` takes effect
    import_pinned(env.sources)
    caching.store_in(config.cache, placement.rank)
    with handlers_from_any_thread(), sharing(config.cache):
        import_ahead(env.program, dist_context, env.log)
        yield lambda job, channel: run_job(job, channel, placement, lambda: dist_context, env.sources)
