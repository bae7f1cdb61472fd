"""What a checkpoint of a large model costs, beside plain `torch.save`. It needs Linux.

  python -m benchmarks.checkpoint_cost [MEGABYTES] [FOLDER]

Each case runs in new processes. The targets: saving or loading adds at most a quarter of the checkpoint's
size to peak memory, and takes at most 1.25 times as long as a `torch.save` that also syncs the file.
"""

import contextlib
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch import nn

from tune.distributed.context import DistContext
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import Channel
from tune.scoring.objective import Objective, RunningScore
from tune.storage.frozen import FrozenFolder
from tune.storage.layout import TrialFolder
from tune.trial.trial import Trial
from tune.worker.attempt import attempt

EPOCHS, LAYERS, MEGABYTE = 4, 16, 2**20
CASES = ["torch.save", "torch.save and fsync", "all trained", "left by break", "one layer trained", "FSDP2"]


@dataclass
class Cost:
    """Of one save or load."""

    seconds: float
    added_megabytes: float
    written_megabytes: float


@dataclass
class Costs:
    """Of one process."""

    saves: list[Cost] = field(default_factory=list)
    loads: list[Cost] = field(default_factory=list)


measured = Costs()
_open = contextlib.ExitStack()


def _status(name: str) -> float:
    found = re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


@contextlib.contextmanager
def measuring(costs: list[Cost]) -> Iterator[None]:
    """The peak counts the pages of mapped files too, and is taken above the larger of before and after."""
    Path("/proc/self/clear_refs").write_text("5")
    process = psutil.Process()
    before, written, began = _status("VmRSS"), process.io_counters().write_chars, time.perf_counter()
    yield
    seconds, written = time.perf_counter() - began, process.io_counters().write_chars - written
    costs.append(Cost(seconds, _status("VmHWM") - max(before, _status("RssAnon")), written / MEGABYTE))


def network(megabytes: int) -> nn.Module:
    rows = megabytes * MEGABYTE // 4 // LAYERS // 1024
    return nn.Sequential(*(nn.Linear(1024, rows, bias=False) for _ in range(LAYERS)))


@torch.no_grad()
def step(model: nn.Module) -> None:
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(1e-3)


def train(params: dict[str, Any], trial: Trial) -> None:
    model, case = network(params["megabytes"]), params["case"]
    if case == "one layer trained":
        [*model.requires_grad_(False).children()][-1].requires_grad_(True)
    if case == "FSDP2":
        from torch.distributed.checkpoint import DefaultSavePlanner  # noqa: F401 - so that it is not timed
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=init_device_mesh("cpu", (trial.world_size,)))
    with measuring(measured.loads) if trial.evaluating else contextlib.nullcontext():
        trial.keep(model=model)
    for epoch in trial.epochs():
        _open.close()
        step(model)
        trial.report({"score": epoch})
        if case == "left by break":
            if epoch == EPOCHS:
                _open.enter_context(measuring(measured.saves))
                break
        else:
            _open.enter_context(measuring(measured.saves))


def _plain(megabytes: int, folder: Path, synced: bool) -> None:
    model = network(megabytes)
    for epoch in range(EPOCHS):
        step(model)
        with measuring(measured.saves), (folder / f"{epoch}.pt").open("wb") as file:
            torch.save({"model": model.state_dict()}, file)
            if synced:
                file.flush()
                os.fsync(file.fileno())
    with measuring(measured.loads):
        model.load_state_dict(torch.load(folder / "0.pt")["model"])


def _rank(case: str, megabytes: int, folder: Path, rank: int, size: int, results: Any) -> None:
    torch.set_num_threads(1)
    if case.startswith("torch.save"):
        _plain(megabytes, folder, synced="fsync" in case)
    else:
        dist.init_process_group("gloo", init_method=(folder / "group").as_uri(), rank=rank, world_size=size)
        ranks, params = DistContext.join(torch.device("cpu")), {"case": case, "megabytes": megabytes}
        score, frozen = RunningScore(Objective("score", "max", EPOCHS, ())), FrozenFolder(folder / "frozen")
        program, own = Program(f"{__spec__.name}:train", folder), TrialFolder(folder)
        for checkpoint in None, own.epoch_checkpoint(EPOCHS):
            trial = TrialSpec(params, evaluating=checkpoint is not None)
            one = Job(program, trial, EpochPlan(score), Files(own, checkpoint, frozen=frozen))
            exited = attempt(one, ranks, Channel())
            _open.close()
            assert exited.error is None, exited.traceback
            ranks.exchange(None)
    results.put(measured)


def measure(case: str, megabytes: int, parent: Path | None = None) -> list[Costs]:
    """The costs of each rank."""
    context, size = multiprocessing.get_context("spawn"), 2 if case == "FSDP2" else 1
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        results = context.Queue()
        arguments = [(case, megabytes, Path(scratch).absolute(), rank, size, results) for rank in range(size)]
        ranks = [context.Process(target=_rank, args=own) for own in arguments]
        for rank in ranks:
            rank.start()
        try:
            return [results.get(timeout=600) for _ in ranks]
        finally:
            for rank in ranks:
                rank.join(10)
                rank.kill()


def main(megabytes: str = "1024", folder: str = ".") -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    print(
        f"{'':22}{'save: s':>9}{'first s':>9}{'MB added':>10}{'MB written':>12}{'load: s':>9}{'MB added':>10}"
    )
    for case in CASES:
        ranks = measure(case, int(megabytes), Path(folder))
        saves, loads = [c for one in ranks for c in one.saves], [c for one in ranks for c in one.loads]
        later = [cost for one in ranks for cost in one.saves[1:]] or saves
        added, written = max(c.added_megabytes for c in saves), max(c.written_megabytes for c in later)
        print(
            f"{case:22}{statistics.median(cost.seconds for cost in later):9.2f}{saves[0].seconds:9.2f}"
            f"{added:10.0f}{written:12.0f}"
            f"{max(cost.seconds for cost in loads):9.2f}{max(cost.added_megabytes for cost in loads):10.0f}"
        )


if __name__ == "__main__":
    # By its name, so that the trainable and this process see one `measured`.
    from benchmarks import checkpoint_cost

    checkpoint_cost.main(*sys.argv[1:])
