"""Runs a trainable's first epoch and keeps nothing, to find mistakes before a sweep does."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.layout import TrialFolder
from tune.messages import EpochDone, Job, Message
from tune.scoring import Rules, Standing
from tune.trial.attempt import attempt
from tune.trial.devices import choose_device
from tune.trial.surroundings import printing_to
from tune.trial.team import Team


@dataclass(frozen=True)
class Rehearsal:
    values: dict[str, float]
    seconds: float
    setup_seconds: float
    error: str | None
    traceback: str | None
    unread: list[str]


class _StopAtFirstEpoch:
    def __init__(self) -> None:
        self.first = EpochDone(epoch=0, values={}, seconds=0.0)

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            self.first = message

    def verdict(self) -> bool:
        return False

    def halted(self) -> bool:
        return True


def rehearse(
    trainable: str, params: dict[str, Any], *, metric: str, epochs: int, seed: int = 0, threads: int = 1
) -> Rehearsal:
    link, began = _StopAtFirstEpoch(), time.monotonic()
    standing = Standing(Rules(metric, "max", epochs, rungs=(1,)))
    with tempfile.TemporaryDirectory() as scratch, printing_to(TrialFolder(Path(scratch)).log):
        job = Job(
            trainable, params, standing, Path(scratch), Path.cwd(), seed=seed, threads=threads, judged=True
        )
        exited = attempt(job, Team(choose_device()), link)
    first = link.first
    setup_seconds = time.monotonic() - began - first.seconds
    return Rehearsal(
        first.values, first.seconds, setup_seconds, exited.error, exited.traceback, [*exited.unread]
    )
