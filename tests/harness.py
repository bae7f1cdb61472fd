"""Runs a trainable in this process, or on real gloo or NCCL ranks, with no Ray and no sweep folder."""

import contextlib
import gc
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from tests import preloaded
from tune.distributed.context import DistContext
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import CONTINUE, STOP, EpochDone, Exited, StepsLogged, Warned
from tune.scoring.objective import Objective, RunningScore
from tune.storage.layout import TrialFolder
from tune.system.environment import environment
from tune.worker.attempt import attempt

# The function under test, where `attempt` can import it.
current = None
PRELOADED = [__name__, "torch._dynamo", "tune.backends.local", "tune.cli.single_run"]
PRELOADED += ["tune.backends.ray.backend", "tune.driver.evaluation", "tune.worker.local"]
# Worth their ten seconds only in a run with the slow tests.
FRAMEWORKS = [
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "lightning",
    "transformers.trainer",
    "peft",
]


@dataclass
class Run:
    """A link that remembers what it was sent."""

    job: Job
    halt_after: int | None = None
    continues: bool = True
    messages: list = field(default_factory=list)
    decisions_asked: list = field(default_factory=list)

    def send(self, message):
        self.messages.append(message)

    def decision(self):
        self.decisions_asked.append(len(self.epochs))
        return CONTINUE if self.continues else STOP

    def halted(self):
        return (
            self.halt_after is not None
            and self.job.epochs.recorded_epochs + len(self.epochs) + 1 >= self.halt_after
        )

    def of(self, kind):
        return [message for message in self.messages if isinstance(message, kind)]

    @property
    def epochs(self):
        return self.of(EpochDone)

    @property
    def exited(self):
        return self.of(Exited)[0]

    @property
    def warnings(self):
        return [message.text for message in self.of(Warned)]

    @property
    def steps(self):
        return [point for message in self.of(StepsLogged) for point in message.points]

    def curve(self, name):
        return [done.values[name] for done in self.epochs if name in done.values]

    def path(self, epoch):
        return TrialFolder(self.job.files.folder.path).epoch_checkpoint(epoch)

    def checkpoint(self, epoch):
        return torch.load(self.path(epoch), weights_only=True)


def job_for(trainable, params, running_score, folder, workdir, **more):
    program, files = Program(str(trainable), Path(workdir)), Files(TrialFolder(Path(folder)))
    return changed(Job(program, TrialSpec(params or {}), EpochPlan(running_score), files), **more)


def changed(job, **values):
    """The job with these fields, in whichever of its parts they are."""
    for name in "program", "trial", "epochs", "files", "check":
        part = getattr(job, name)
        own = {one.name: values.pop(one.name) for one in fields(part) if one.name in values}
        job = replace(job, **{name: replace(part, **own)})
    return replace(job, **values)


def run_trial(
    train, folder, params=None, *, epochs=3, metric="score", mode="max", rungs=(), workers=1,
    halt_after=None, continues=True, may_fail=False, device="cpu", **job_fields,
):  # fmt: skip
    """`train` is a function or a trainable's name. Returns rank 0's run.

    With `device="cuda"` each worker has a GPU of its own, and the test is skipped if there are too few.
    """
    if device == "cuda" and torch.cuda.device_count() < workers:
        pytest.skip(f"needs {workers} GPUs")
    running_score = RunningScore(Objective(metric, mode, epochs, rungs))
    name = train if isinstance(train, str) else f"{__name__}:current"
    job = job_for(name, params, running_score, folder, Path.cwd(), judged=bool(rungs))
    run = Run(changed(job, **job_fields), halt_after, continues)
    run = (
        _run_on_rank(train, run, DistContext(_device_of(0, device)))
        if workers == 1
        else _run_on_ranks(train, run, workers, device)
    )
    assert may_fail or run.exited.error is None, run.exited.traceback
    return run


def resume(train, run, **options):
    """Goes on from the last checkpoint of a run that was halted."""
    objective, running_score = run.job.epochs.objective, RunningScore(run.job.epochs.objective)
    for done in run.epochs:
        running_score.add(done.epoch, done.values)
    latest = max(done.epoch for done in run.epochs if done.checkpoint)
    return run_trial(
        train, run.job.files.folder.path, run.job.trial.params, epochs=objective.epochs,
        metric=objective.metric, running_score=running_score, checkpoint=run.path(latest),
        recorded_epochs=run.epochs[-1].epoch, **options,
    )  # fmt: skip


def new_processes():
    """A multiprocessing context whose processes are forks of one that has only done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*PRELOADED, "tests.startup.ready_to_fork"])
    plain, folder = multiprocessing.util.spawnv_passfds, os.environ.get(preloaded.FOLDER)

    def spawn(program, words, descriptors):
        if folder and "forkserver" in words[-1]:
            kind = "ray-frameworks" if "lightning" in PRELOADED else "ray-torch"
            words = preloaded.in_place_of(f"{folder}/{kind}", words[-2:])
        return plain(program, words, descriptors)

    with (
        environment({"PYTHONHASHSEED": "0"}),
        contextlib.chdir(Path(__file__).parents[1]),  # where the server looks for those modules
        mock.patch("multiprocessing.util.spawnv_passfds", spawn),
    ):
        multiprocessing.forkserver.ensure_running()
    return context


def pickled(value):
    """Also a function that is local to a test. tests/gpu replaces this, as it must do without cloudpickle."""
    import cloudpickle

    return cloudpickle.dumps(value)


def _device_of(rank, kind):
    if kind != "cuda":
        return torch.device(kind)
    torch.cuda.set_device(rank)
    return torch.device("cuda", rank)


def _run_on_rank(train, run, dist_context):
    global current
    current = train
    had_group = dist.is_initialized()
    # An attempt expects a process of its own, and the tests share one.
    with mock.patch.dict(os.environ):
        attempt(run.job, dist_context, run)
    if dist.is_initialized() and not had_group:
        dist.destroy_process_group()
    if accelerate := sys.modules.get("accelerate.state"):
        accelerate.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.GradientState._reset_state()
    return run


def _rank_main(payload, rank, size, device, store, results):
    gc.freeze()
    train, run = pickle.loads(payload)
    # As on Ray's workers.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    if device == "cpu":
        os.environ["ACCELERATE_USE_CPU"] = "true"
    own, backend = _device_of(rank, device), "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=store.as_uri(), rank=rank, world_size=size)
    dist_context = DistContext.join(own)
    run = _run_on_rank(train, run, dist_context)
    if rank == 0:
        results.put(run)
    if run.exited.error is None:
        dist.barrier(dist_context.group)


def _run_on_ranks(train, run, size, device):
    # A fork cannot use CUDA if one of the server's imports has touched it.
    context = multiprocessing.get_context("spawn") if device == "cuda" else new_processes()
    run.job.files.folder.path.mkdir(parents=True, exist_ok=True)
    store, results = run.job.files.folder.path / "rendezvous", context.Queue()
    store.unlink(missing_ok=True)
    payload = pickled((train, run))
    ranks = [
        context.Process(target=_rank_main, args=(payload, r, size, device, store, results))
        for r in range(size)
    ]
    for rank in ranks:
        rank.start()
    try:
        return results.get(timeout=240)
    finally:
        for rank in ranks:
            rank.join(10)
            rank.kill()
