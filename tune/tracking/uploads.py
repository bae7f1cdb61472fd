"""Uploads files in the background and each by itself, so that a slow or refused one holds up nothing else."""

import json
import posixpath
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from tune.storage.integrity import DamagedFile, is_whole
from tune.storage.layout import is_our_weights
from tune.system.redaction import holds_a_secret
from tune.tracking.failures import explain, is_refusal
from tune.tracking.runs import Run, Runs, name_of
from tune.tracking.status import Problem, Progress

# A file, or a function that gives its text.
Source = Path | Callable[[], str]

# A server answers only once it has passed a file on to its own storage, which may be this slow.
_SLOWEST_BYTES_PER_SECOND = 500_000
_LARGE = 2**22
_FIRST_PAUSE, _LONGEST_PAUSE = 3, 300


@dataclass(frozen=True)
class FileSet:
    """Files of a run that change together. The run's `tag` holds `mark` once each has been tried.

    The paths that failed are in the tags `not_uploaded.NAME` and `not_deleted.NAME`.
    """

    name: str
    tag: str
    mark: str | None
    # By their paths in MLflow. It is called only if the tag differs.
    files: Callable[[], Mapping[str, Source]]
    # Names at the top of the run's artifacts. What is there but not in `files` is deleted.
    replaces: Collection[str] = ()
    # The sweep has written them, so they hold no credential.
    are_ours: bool = False


@dataclass
class _Task:
    """The upload of the file at `path`. Without a path, the deletion of the outdated files."""

    path: str | None
    size: int
    call: Callable[[], None]
    future: Future[None] = field(init=False)


@dataclass
class _Job:
    """The tasks for one file set."""

    run_name: str
    mark: str | None
    tasks: list[_Task]
    pause: float = _FIRST_PAUSE
    started: float = field(default_factory=time.monotonic)

    @property
    def is_done(self) -> bool:
        return all(task.future.done() for task in self.tasks)

    def failures(self) -> list[tuple[_Task, BaseException]]:
        ended = (task for task in self.tasks if task.future.done())
        return [(task, error) for task in ended if (error := task.future.exception())]


class _NotDeleted(Exception):
    """Its arguments are the paths that stay, and its cause says why."""


class _Withheld(PermissionError):
    """A file holds a credential. Hiding that could break the file, so it stays in the sweep's folder."""


class Uploads:
    """The uploads of one writer. A file that failed is tried again after growing pauses."""

    def __init__(self) -> None:
        self._small, self._large = ThreadPoolExecutor(6), ThreadPoolExecutor(4)
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._pending: list[_Task] = []
        self._usual_timeout = self._added_seconds = self._started = 0

    def sync(self, runs: Runs, run: Run, wanted: FileSet) -> None:
        """Start on a file set that the run lacks. A later call, once that is over, sets the run's tags."""
        key = run.id, wanted.tag
        missing, outdated = f"not_uploaded.{wanted.name}", f"not_deleted.{wanted.name}"
        job = self._jobs.get(key)
        if job is not None:
            if not job.is_done:  # Also for an older mark: its files must not arrive after the new ones.
                return
            failures = job.failures()
            paths = [task.path for task, _ in failures if task.path]
            stay = [path for _, error in failures if isinstance(error, _NotDeleted) for path in error.args]
            if len(failures) == len(paths) + bool(stay):  # Else it is not known what is outdated.
                runs.log(run, [], {}, {missing: paths or None, outdated: stay or None})
                runs.log(run, [], {}, {wanted.tag: job.mark})
            if failures and job.mark == wanted.mark:
                return
            del self._jobs[key]
        is_marked = run.tags.get(wanted.tag) == wanted.mark
        if is_marked and missing not in run.tags and outdated not in run.tags:
            return
        files, repository = wanted.files(), runs.artifacts(run)
        tasks = [
            _Task(path, _size(files[path]), partial(_upload, repository, files[path], path, wanted.are_ours))
            for path in (_listed(run.tags.get(missing, "[]"), files) if is_marked else files)
        ]
        if wanted.replaces:
            tasks.append(_Task(None, 0, partial(_delete_outdated, repository, wanted.replaces, files)))
        self._jobs[key] = _Job(name_of(run.role), wanted.mark, tasks)
        for task in sorted(tasks, key=lambda task: task.size):
            self._start(task)
        if not tasks:
            self.sync(runs, run, wanted)

    def forget(self, run: Run) -> None:
        """For a run that has been deleted."""
        self._jobs = {key: job for key, job in self._jobs.items() if key[0] != run.id}

    def retry(self, at_once: bool) -> None:
        """Start again the failed tasks whose pause is over. `at_once` starts all, also refused ones."""
        self.wait(0)
        for job in self._jobs.values():
            if at_once or time.monotonic() > job.started + job.pause:
                again = [task for task, error in job.failures() if at_once or not is_refusal(_cause(error))]
                if again:
                    job.started, job.pause = time.monotonic(), min(2 * job.pause, _LONGEST_PAUSE)
                for task in again:
                    self._start(task)

    def wait(self, seconds: float) -> None:
        wait([task.future for task in self._pending], seconds)
        self._pending = [task for task in self._pending if not task.future.done()]
        self._add_to_timeout(max((seconds_to_store(task.size) for task in self._pending), default=0))
        if not self._pending:
            self._started = 0

    @property
    def is_busy(self) -> bool:
        """As of the last `wait`, and what has been started since."""
        return bool(self._pending)

    @property
    def progress(self) -> Progress:
        left = sum(bool(task.path) for task in self._pending)
        return Progress("files", self._started - left, self._started)

    @property
    def problems(self) -> list[Problem]:
        return [_problem(job, *failure) for job in self._jobs.values() for failure in job.failures()]

    def _start(self, task: _Task) -> None:
        self._add_to_timeout(max(self._added_seconds, seconds_to_store(task.size)))
        task.future = (self._large if task.size > _LARGE else self._small).submit(task.call)
        self._pending.append(task)
        self._started += bool(task.path)

    def _add_to_timeout(self, seconds: int) -> None:
        """MLflow has one time-out for all of a process's requests, so it fits the largest pending file."""
        if not self._added_seconds:
            self._usual_timeout = MLFLOW_HTTP_REQUEST_TIMEOUT.get()
        if seconds != self._added_seconds:
            self._added_seconds = seconds
            MLFLOW_HTTP_REQUEST_TIMEOUT.set(self._usual_timeout + seconds)


def seconds_to_store(size: int) -> int:
    """What a file of so many bytes adds to a request's time-out."""
    return size // _SLOWEST_BYTES_PER_SECOND


def _listed(tag: str, paths: Collection[str]) -> Collection[str]:
    """The paths that a tag lists. All of them, if it was shortened or otherwise changed."""
    with suppress(ValueError, TypeError):
        if (listed := set(json.loads(tag))) <= set(paths):
            return listed
    return paths


def _size(source: Source) -> int:
    with suppress(OSError):  # Its upload will say what is wrong.
        return source.stat().st_size if isinstance(source, Path) else 0
    return 0


def _upload(repository: ArtifactRepository, source: Source, path: str, is_ours: bool) -> None:
    folder, name = posixpath.split(path)
    with TemporaryDirectory() as scratch:
        # An artifact takes its file's name, and after a crash a checkpoint is still named for its epoch.
        named = Path(scratch, name)
        if isinstance(source, Path):
            named.symlink_to(source.resolve(strict=True))
            if is_our_weights(source) and not is_whole(source):
                raise DamagedFile(source)
            if not is_ours and holds_a_secret(source):
                raise _Withheld
        else:
            named.write_text(source(), encoding="utf-8")
        repository.log_artifact(str(named), folder or None)


def _delete_outdated(repository: ArtifactRepository, names: Collection[str], wanted: Collection[str]) -> None:
    def outdated(folder: str | None) -> Iterator[str]:
        for stored in repository.list_artifacts(folder):
            if stored.path in wanted or (folder is None and stored.path not in names):
                continue
            if any(path.startswith(f"{stored.path}/") for path in wanted):
                yield from outdated(stored.path)
            else:
                yield stored.path

    paths = list(outdated(None))
    try:
        while paths:
            repository.delete_artifacts(paths[-1])
            paths.pop()
    except Exception as error:
        raise _NotDeleted(*paths) from error


def _cause(error: BaseException) -> BaseException:
    return error.__cause__ if isinstance(error, _NotDeleted) and error.__cause__ else error


def _problem(job: _Job, task: _Task, error: BaseException) -> Problem:
    if isinstance(error, _NotDeleted):
        return Problem("undeleted", f"{', '.join(error.args[:3])} of {job.run_name}", explain(_cause(error)))
    size = f" ({task.size / 1e6:,.0f} MB)" if task.size >= 1e6 else ""
    what = f"{task.path or 'the list of files'} of {job.run_name}{size}"
    if isinstance(error, _Withheld):
        return Problem("withheld", what, "a file that holds a credential stays in the sweep's folder")
    return Problem("refused" if is_refusal(error) else "delayed", what, explain(error))
