"""Sets up a worker on its node: the code, the packages, and file sync if the sweep folder is not there."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from tune.backends.ray.file_sync import FileSync
from tune.config.settings import Runtime
from tune.errors import InputError
from tune.packaging.project import Project, pin
from tune.packaging.runtime import provide
from tune.protocol.job import Job, Program
from tune.protocol.messages import Channel, Exited
from tune.storage.header import read_header
from tune.storage.layout import SweepFolder
from tune.system.files import is_disk_full
from tune.system.sources import PinnedSources


@dataclass(frozen=True)
class RuntimeSpec:
    """What the driver gives every worker to set up its environment."""

    # None on a cluster that is only this machine.
    file_server: Any
    runtime: Runtime | None
    launched: float
    sources: PinnedSources
    # The keys by which a node pins a command's project itself.
    shared: Sequence[str] = ()


class WorkerEnv:
    """One worker's environment: its working folder, its trainable, and its access to the sweep folder."""

    def __init__(self, runtime_spec: RuntimeSpec, folder: SweepFolder, program: Program) -> None:
        self._file_server = runtime_spec.file_server
        self._sees_folder = self._file_server is None or _is_live(folder, runtime_spec.launched)
        self.program = program
        self.log = folder.log if self._sees_folder else Path(os.devnull)
        self._shared, self._sent = runtime_spec.shared, dict[Path, Path]()
        copy = None
        if self._file_server is not None:
            code = ray.get(self._file_server.code.remote())
            copy = code.unpack()
            trainable = code.locate(program.trainable, copy) or program.trainable
            # Where the project itself is visible, relative paths mean what they mean outside a sweep.
            workdir = program.workdir if code.root_is_visible() else copy
            self.program = replace(program, trainable=trainable, workdir=workdir)
            self._sent = {workdir / name: copy / name for name in code.files}
        with contextlib.chdir(self.program.workdir):
            provide(runtime_spec.runtime)
        self.sources = runtime_spec.sources
        if copy is not None:
            code.import_from(copy)

    def host(self, job: Job, channel: Channel, rank: int, run: Callable[[Job, Channel], Exited]) -> Exited:
        """Call `run` for a job, with file sync if this node cannot see the sweep folder."""
        with self._with_project(job) as project:
            job = replace(job, program=self.program, files=replace(job.files, project=project))
            return self._with_files(job, channel, rank, run)

    @contextlib.contextmanager
    def _with_project(self, job: Job) -> Iterator[Project | None]:
        """The driver's pinned project, or where this node cannot see all of that, one of what was sent."""
        if job.files.project is None or (self._sees_folder and self.program.workdir == job.program.workdir):
            yield job.files.project
            return
        with tempfile.TemporaryDirectory(prefix="tune-") as scratch:
            project = pin(self.program.workdir, Path(scratch, "project"), self._shared)
            for path, sent in self._sent.items() if self.program.workdir == job.program.workdir else ():
                pinned = project.tree / (project.root / path.relative_to(self.program.workdir)).relative_to(
                    project.base
                )
                if pinned.is_file() and pinned.resolve().is_relative_to(project.tree.resolve()):
                    shutil.copyfile(sent, pinned)  # the user may have edited it since the launch
            yield project

    def _with_files(
        self, job: Job, channel: Channel, rank: int, run: Callable[[Job, Channel], Exited]
    ) -> Exited:
        if self._sees_folder:
            return run(job, channel)
        exited = None
        try:
            with tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as scratch:
                file_sync = FileSync(channel, self._file_server, job, Path(scratch))
                with file_sync.syncing():
                    exited = run(file_sync.job, file_sync)
        except OSError as error:
            cause = f"the trial's files could not be carried to or from {socket.gethostname()}: {error}"
            failed = replace(exited or Exited("raised", rank, in_setup=True), error=cause, traceback=cause)
            return replace(failed, how="disk full" if is_disk_full(error) else "raised")
        return exited


def _is_live(folder: SweepFolder, launched: float) -> bool:
    """Whether this path is the driver's folder, and not a copy of it."""
    try:
        return read_header(folder).launches[-1].time == launched and os.access(folder.path, os.W_OK)
    except InputError:
        return False
