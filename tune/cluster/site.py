"""How a worker's node differs from the driver's: where the code is, and whether the sweep folder is there."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from tune.cluster.courier import Courier
from tune.errors import InputError
from tune.files import is_disk_full
from tune.layout import SweepFolder
from tune.messages import Exited, Job, Link
from tune.record.header import read_header
from tune.shipping.runtime import provide
from tune.sources import PinnedSources
from tune.space.settings import Runtime


@dataclass(frozen=True)
class Supplies:
    # None on a cluster that is only this machine.
    depot: Any
    runtime: Runtime | None
    launched: float
    sources: PinnedSources


class Site:
    def __init__(self, supplies: Supplies, folder: SweepFolder, trainable: str, workdir: Path) -> None:
        self._depot = supplies.depot
        self._sees_folder = self._depot is None or _is_live(folder, supplies.launched)
        self.trainable, self.workdir = trainable, workdir
        self.log = folder.log if self._sees_folder else Path(os.devnull)
        copy = None
        if self._depot is not None:
            code = ray.get(self._depot.code.remote())
            copy = code.unpack()
            self.trainable = code.locate(trainable, copy) or trainable
            # Where the project itself is at hand, relative paths mean what they mean outside a sweep.
            self.workdir = workdir if code.is_at_hand() else copy
        with contextlib.chdir(self.workdir):
            provide(supplies.runtime)
        supplies.sources.install()
        if copy is not None:
            code.import_from(copy)

    def host(self, job: Job, link: Link, rank: int, run: Callable[[Job, Link], Exited]) -> Exited:
        job = replace(job, trainable=self.trainable, workdir=self.workdir)
        if self._sees_folder:
            return run(job, link)
        exited = None
        try:
            with tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as scratch:
                courier = Courier(link, self._depot, job, Path(scratch))
                with courier.on_duty():
                    exited = run(courier.job, courier)
        except OSError as error:
            cause = f"the trial's files could not be carried to or from {socket.gethostname()}: {error}"
            return Exited(
                "disk full" if is_disk_full(error) else "raised", rank, cause, cause, exited is None
            )
        return exited


def _is_live(folder: SweepFolder, launched: float) -> bool:
    """Whether this path is the driver's folder, and not a copy of it."""
    try:
        return read_header(folder).launches[-1].time == launched and os.access(folder.path, os.W_OK)
    except InputError:
        return False
