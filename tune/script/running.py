"""Runs a command as a trial: sets its folder up, starts it, and follows it to its end."""

import contextlib
import errno
import logging
import os
import re
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

from tune.config import config_file
from tune.config.command import as_json, files_of, fill, list_hint, uses
from tune.distributed.context import DistContext
from tune.errors import CommandError
from tune.protocol.job import Command, Job
from tune.protocol.messages import Channel, Exited, StepsLogged, Warned
from tune.script import seccomp
from tune.script.curve import Curve, Earlier, Epoch, Evaluation, Event
from tune.script.environment import import_path, rendezvous, variables_for, wandb_variables
from tune.script.listening import Listener
from tune.script.logs import Wandb
from tune.script.parsing import AmbiguousMetric, Reading
from tune.script.process import Change, Process, locked, wait_for_earlier
from tune.script.reporting import Reporter
from tune.script.saving import Saver
from tune.script.speaker import Speaker
from tune.script.timeline import Mark
from tune.script.workspace import Unprotected, Workspace, make_shared
from tune.space import plain
from tune.storage.script_files import Index, read_indexes
from tune.system.mlflow_settings import NO_TELEMETRY
from tune.system.redaction import redact, redact_data
from tune.trial import caching
from tune.worker.supervised import describe_exit

log = logging.getLogger("tune.trial")

# How long a rank waits for news before it hears from the others.
_SECONDS_FOR_A_ROUND = 0.05
# How long rank 0 may lag before another rank's metrics count: two seconds or more.
_ROUNDS_FOR_RANK_0 = 40
# A command that is to stop may be about to save. It gets a moment and a share of an epoch to begin.
_GRACE_SHARE, _SHORTEST_GRACE, _USUAL_GRACE, _SECONDS_TO_SAVE = 0.02, 0.05, 0.3, 600
# One that is to go on later must not be ended between two files of a checkpoint.
_SECONDS_BETWEEN_FILES = 1.0
_UNWATCHED = (
    "This system does not let the sweep watch what a command writes. Each trial still has a folder of its "
    "own, but a write to one of your large files can only be noticed, and not prevented. Keep a copy of them."
)


def train(job: Job, ranks: DistContext, channel: Channel) -> Exited:
    """Raises CommandError. The attempt has "returned" only if the command has exited by itself."""
    assert job.program.command is not None
    folder = job.files.folder
    wait_for_earlier(folder.path)
    with rendezvous(ranks) as meeting, folder.log.open("ab", buffering=0) as file:
        attempt = _Attempt(job, job.program.command, ranks, channel, file)
        with contextlib.closing(attempt):
            return attempt.run(variables_for(job, ranks) | meeting)


@dataclass(frozen=True)
class _News:
    """What one rank tells the others."""

    readings: list[Reading]
    has_ended: bool
    has_saved: bool
    failure: CommandError | None


class _Attempt:
    """Every rank has one. They all follow the same rank's readings, so they all take the same steps."""

    def __init__(
        self, job: Job, command: Command, ranks: DistContext, channel: Channel, file: FileIO
    ) -> None:
        self._job, self._command, self._ranks, self._channel = job, command, ranks, channel
        folder, objective = job.files.folder, job.epochs.objective
        self._workspace = Workspace(folder, job.files.project, job.program.workdir, seccomp.is_available())
        # A worker's own output goes to the log already.
        echoes = "on_read" not in job.trial.options and not os.path.sameopenfile(1, file.fileno())
        self._listener = Listener(command, objective, self._workspace.scratch, file, ranks.rank, echoes)
        is_late, mirrors = self._listener.is_late or ranks.size > 1, not uses(command.words, "trial.folder")
        self._saver = Saver(
            folder,
            self._workspace,
            ranks.rank,
            channel.send,
            is_late,
            mirrors,
            resumes=command.resume_args is not None,
        )
        self._reporter = Reporter(job, ranks, channel)
        self._files = contextlib.ExitStack()
        self._curve = Curve(objective, command, self._set_up())
        self._evaluations: FileIO | None = None
        if not job.files.goes_on:
            self._keep(None)
        self._changes: list[Change] = []
        self._speaker = Speaker(objective.metric, ranks.size, _ROUNDS_FOR_RANK_0)
        self._failure: CommandError | None = None
        # When it was told to leave, how many evaluations it had made by then, and when it got its signal.
        self._left_at, self._seen_by_then, self._signalled_at = 0.0, 0, 0.0

    def close(self) -> None:
        self._files.close()

    def run(self, variables: dict[str, str]) -> Exited:
        workspace, rank = self._workspace, self._ranks.rank
        params = plain(self._job.trial.params)
        words, variables = self._words(params), variables | self._variables(params, variables)
        if rank == 0:
            log.info("%s", shlex.join(map(redact, words)))
        words[0] = _find(words[0], variables["PATH"], workspace.cwd)
        workspace.allow(words, variables.values())
        if not workspace.is_watched:
            self._look(is_new=False)
        with Process(
            words, variables, self._job.files.folder.path, workspace.cwd, workspace.watched
        ) as process:
            try:
                self._follow(process)
            except CommandError as error:
                self._failure = error
        self._finish(process.outcome)
        self._ranks.exchange(None)
        workspace.clear()
        if self._failure is not None:
            self._failure.in_setup = self._curve.seen < 2
            raise self._failure
        return Exited(
            "halted" if self._left_at else "returned",
            rank,
            unscored=self._reporter.unscored,
            downloads=self._saver.downloads(),
        )

    def _set_up(self) -> Earlier | None:
        """Builds the workspace, with the files of the last attempt if this one goes on from there."""
        folder, workspace, ranks = self._job.files.folder, self._workspace, self._ranks
        indexes = read_indexes(folder) if self._job.files.goes_on else {}
        built = workspace.scratch / ranks.exchange(uuid.uuid4().hex)[0]
        for rank in range(ranks.size):  # one by one, since those on one disk share it
            if rank == ranks.rank and not built.exists():
                workspace.build()
                if not indexes:
                    shutil.rmtree(folder.saved, ignore_errors=True)
                folder.saved.mkdir(exist_ok=True)
                self._saver.restore(indexes.values())
                built.touch()
            ranks.exchange(None)
        if workspace.project and workspace.project.data and not workspace.is_watched:
            self._channel.send(Warned(_UNWATCHED))
        if not self._job.files.goes_on:
            return None
        if 0 not in indexes:
            raise CommandError("the files that it was to go on from are gone", in_setup=True)
        self._saver.go_on_from(indexes.get(ranks.rank, Index()))
        file = self._files.enter_context((folder.saved / str(indexes[0].evaluations)).open())

        def lines() -> Iterator[str]:
            file.seek(0)
            yield from iter(file.readline, "")

        saves = [one for one in indexes[0].files if one.is_current and not one.is_log]
        newest = max(
            saves, key=lambda one: (one.size >= max(o.size for o in saves) / 2, one.modified), default=None
        )
        evaluation = newest and (newest.saved_with or newest.saved_after)
        return Earlier(lines, evaluation.position + 1 if evaluation else 0)

    def _words(self, params: dict[str, Any]) -> list[str]:
        command, spec, workspace = self._command, self._job.trial, self._workspace
        words = [*command.words, *((command.resume_args or ()) if self._job.files.goes_on else ())]
        own = files_of(words, self._job.program.workdir)
        words = [workspace.inside(word) if word in own else word for word in words]
        values: dict[str, Any] = {
            f"trial.{name}": getattr(spec, name) for name in ("seed", "number", "repeat")
        }
        values |= {"epochs": self._job.epochs.objective.epochs, "trial.folder": self._job.files.folder.files}
        values |= {f"secret:{name}": value for name, value in self._job.program.secrets.items()}
        values["args_json_file"] = workspace.scratch / f"params-{self._ranks.rank}.json"
        values["args_json_file"].write_text(as_json(params))
        in_file: list[str] = []
        if command.config_file:
            values["config_file"], in_file = self._write_config(command.config_file, params)
        return fill(words, params, values, without=in_file)

    def _write_config(self, name: str, params: dict[str, Any]) -> tuple[str, list[str]]:
        """In the place of the original, where its own relative paths still hold. Also gives the paths set."""
        workspace = self._workspace
        path = os.path.normpath(workspace.cwd / workspace.inside(name))
        try:
            content = workspace.pinned(path).read_bytes()
        except OSError as error:
            raise CommandError(
                f"config_file: {name} cannot be read: {error.strerror}", ends_sweep=True
            ) from None
        content, in_file = config_file.with_params(content, Path(name).suffix, params)
        is_own = workspace.name_of(path) is not None and not workspace.is_shared(os.path.realpath(path))
        with locked(workspace.scratch):
            target = (
                workspace.make_own(path, "truncate") if is_own else str(workspace.scratch / Path(name).name)
            )
            workspace.write(target, content)
        if is_own and redact_data(params) == params:  # a copy with a credential is not kept
            self._saver.add_log(target)
        return name if is_own and not os.path.isabs(name) else target, in_file  # noqa: PTH117

    def _variables(self, params: dict[str, Any], inherited: dict[str, str]) -> dict[str, str]:
        command, workspace, is_check = self._command, self._workspace, "on_read" in self._job.trial.options
        variables = {"PWD": str(workspace.cwd), "GIT_OPTIONAL_LOCKS": "0"} | import_path(
            workspace, inherited.get("PYTHONPATH")
        )
        if command.wandb_config:
            variables |= wandb_variables(params, workspace.scratch / f"wandb-{self._ranks.rank}.yaml")
        if command.read_from == "wandb" or is_check:
            folder = workspace.cwd if workspace.project else workspace.files
            variables |= Wandb.variables | {"WANDB_DIR": str(folder)}
        if command.read_from == "mlflow" or command.is_tracked or is_check:
            variables |= self._listener.mlflow.variables | NO_TELEMETRY
            variables |= dict.fromkeys(("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"), "")
        return variables

    def _follow(self, process: Process) -> None:
        """Returns when all ranks' commands are gone."""
        has_ended = False
        while not has_ended:
            news: list[_News] = self._ranks.exchange(self._listen(process))
            has_ended = all(one.has_ended for one in news)
            with self._explaining():
                for reading in self._speaker.hear([one.readings for one in news], has_ended):
                    self._take(self._curve.read(reading))
            if failure := next((one.failure for one in news if one.failure), None):
                raise failure
            is_done = self._curve.seen > self._seen_by_then or all(one.has_saved for one in news)
            if self._left_at and is_done and not (self._signalled_at or has_ended):
                self._signalled_at = time.time() if not self._saver.is_busy else float("inf")
                process.end()
        if not self._signalled_at:
            self._take(self._curve.close())
            self._reporter.on_exit(was_left=bool(self._left_at))
        if not self._curve.seen and not self._job.files.goes_on:
            raise self._ranks.exchange(self._listener.no_metric())[0]
        if not self._reporter.epoch:
            cause = "before its first step, or past step.total"
            cause = (
                cause if self._command.step else f"no more often than skip_evaluations ({self._command.skip})"
            )
            raise CommandError(
                f"the command gave {self._job.epochs.objective.metric} {cause}, so nothing was scored"
            )

    def _listen(self, process: Process) -> _News:
        """A lone rank comes back with each change, so that what was printed before it counts first."""
        readings, failure, until = list[Reading](), None, time.monotonic() + _SECONDS_FOR_A_ROUND
        try:
            with self._explaining():
                while True:
                    while self._changes:
                        process.answer(change := self._changes.pop(0), self._prepare(change))
                    was_over = process.outcome is not None
                    if not (was_over or self._signalled_at):
                        self._saver.settle()
                    output, self._changes = process.take(max(0.0, until - time.monotonic()))
                    is_over = process.outcome is not None
                    if not self._workspace.is_watched:
                        self._look(is_over)
                    readings += [] if was_over else self._listener.hear(output, time.time(), is_over)
                    if self._ranks.size == 1 or is_over or time.monotonic() >= until:
                        break
        except CommandError as error:
            failure = error
        if process.outcome and not (failure or self._left_at):
            failure = CommandError(self._describe(process.outcome), self._listener.tail())
        return _News(readings, process.outcome is not None, self._has_saved(), failure)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except AmbiguousMetric as error:
            raise self._listener.ambiguity(error) from None
        except Unprotected as error:
            path, why = error.args
            name = os.path.relpath(path, self._job.program.workdir)
            name = path if name.startswith("../..") else name
            what = f"the command writes to {name}, which all trials see. {why}."
            fix = f"If they are meant to use it together, write shared: [{name}]. Else write elsewhere."
            raise CommandError(f"{what}\n    {fix}", ends_sweep=True) from None

    def _take(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Mark():
                    self._saver.mark(event)
                case Evaluation():
                    self._keep(event)
                case Warned():
                    self._channel.send(event)
                case Epoch(number, _, position):
                    if position is not None:
                        self._saver.want(number, position)
                    if not self._reporter.add(event) and not self._left_at:
                        self._left_at, self._seen_by_then = time.time(), self._curve.seen
                    self._saver.keep_only(self._reporter.best_epoch, self._reporter.epoch)

    def _keep(self, evaluation: Evaluation | None) -> None:
        """Rank 0 lists the evaluations, for a resume. Until the first, the last attempt's list stands."""
        if self._ranks.rank or self._command.resume_args is None:
            return
        if self._evaluations is None:
            path = self._job.files.folder.saved / f"evaluations-{uuid.uuid4().hex[:8]}.jsonl"
            self._evaluations = self._files.enter_context(path.open("wb", buffering=0))
            self._saver.list_evaluations_in(path.name)
        self._evaluations.write(evaluation.as_line().encode() if evaluation else b"")

    def _has_saved(self) -> bool:
        """Whether a command that is to leave has had its chance to."""
        epoch, saver = self._saver.timeline.epoch_seconds, self._saver
        grace = max(_SHORTEST_GRACE, min(_USUAL_GRACE, epoch / 4) + _GRACE_SHARE * epoch)
        if self._command.resume_args is not None and saver.last_change > self._left_at:
            grace = max(grace, _SECONDS_BETWEEN_FILES)
        is_idle = (
            not (saver.is_busy or self._changes)
            and time.time() > max(self._left_at, saver.last_change) + grace
        )
        return bool(self._left_at) and (is_idle or time.time() > self._left_at + _SECONDS_TO_SAVE)

    def _prepare(self, change: Change) -> int | None:
        """Makes sure that a change can do no harm. Returns the answer for the command."""
        workspace = self._workspace
        try:
            with locked(workspace.scratch) if self._ranks.size > 1 else contextlib.nullcontext():
                if change.kind in ("enter", "resolve"):
                    (workspace.enter if change.kind == "enter" else workspace.guard)(change.path)
                    return None
                source = change.source and workspace.make_own(change.source, "remove")
                path = workspace.make_own(change.path, change.kind)
                if workspace.is_shared(path) and os.path.islink(change.path.rstrip("/")):  # noqa: PTH114
                    return make_shared(path, source) if change.kind in ("mkdir", "rename") else None
                if (named := workspace.name_of(path)) and change.kind == "mkdir":
                    self._saver.before_folder(*named)
                elif named:
                    self._listener.notice(path, named[1], is_new=change.kind in ("truncate", "rename"))
                    self._saver.before(change, path, source if source and workspace.name_of(source) else None)
                elif change.kind in ("truncate", "rename", "remove") and not workspace.is_shared(path):
                    workspace.claim(path, self._job.trial.identity, caching.scratch() or workspace.scratch)
        except OSError as error:
            return error.errno or errno.EIO
        except RecursionError:
            return errno.ELOOP
        return None

    def _look(self, is_over: bool = False, is_new: bool | None = None) -> None:
        """For a command that is not watched. The first look, before its start, finds what is not its own."""
        if (changed := self._saver.look(is_over)) is None:
            return
        for file in changed:
            if named := self._workspace.name_of(file):
                self._listener.notice(file, named[1], is_new)
        if path := self._workspace.changed_data():
            raise Unprotected(path, "This system could not prevent that, so check that it is as you want it")

    def _finish(self, outcome: int | str | None) -> None:
        has_exited = isinstance(outcome, int) and outcome >= 0
        # A handler of SIGTERM may write a last checkpoint.
        is_whole = has_exited and self._saver.last_change > self._signalled_at
        if self._ranks.rank == 0:
            points = self._listener.mlflow.export(self._workspace.logged)
            for start in range(0, len(points), 10_000):
                self._channel.send(StepsLogged(points[start : start + 10_000]))
        self._reporter.flush()
        self._saver.finish(is_whole, has_exited=has_exited and not self._signalled_at)

    def _describe(self, outcome: int | str) -> str:
        whose = f"the command of rank {self._ranks.rank}" if self._ranks.size > 1 else "the command"
        if isinstance(outcome, str):
            hint = ". Does the script start with a #! line?" if "format" in outcome else ""
            return f"{whose} could not be run: {outcome}{hint}"
        if outcome < 0:
            return f"{whose} {describe_exit(outcome)}"
        last = self._listener.last_lines
        errors = [line for line in last if re.search("(?i)error|exception", line)]
        what = ": ".join([f"{whose} {describe_exit(outcome)}", *(errors or last)[-1:]])
        if "rmtree on a symbolic link" in what:
            return (
                f"{what}\n    A trial has a large folder of yours only as a link. Move it out of the project"
            )
        if "ignored explicit argument" in what:
            return f"{what}\n    For an option that takes no value, write ${{args_no_boolean_flags}}"
        fix = None if self._curve.seen else list_hint(self._command.words, plain(self._job.trial.params))
        return f"{what}\n    {fix}" if fix else what


def _find(program: str, path: str, cwd: Path) -> str:
    if program in ("python", "python3"):
        return sys.executable
    if found := shutil.which(str(cwd / program) if "/" in program else program, path=path):
        return found
    fix = f"Run chmod +x {program}" if (cwd / program).is_file() else "Install it, or give its path"
    raise CommandError(f"{program} is not a program that can be run. {fix}")
