"""Runs a command as a trial: each line with the metric ends an epoch, and a stop ends the process."""

import contextlib
import json
import logging
import math
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

from tune.config.command import fill, uses
from tune.errors import CommandError
from tune.protocol.job import Command, Job
from tune.script.environment import rendezvous, variables_for, wandb_variables
from tune.script.process import Process, wait_for_earlier
from tune.script.reading import (
    AmbiguousLine,
    Completer,
    Evaluation,
    Line,
    Reader,
    names_with_values,
    suggest_pattern,
)
from tune.space import plain
from tune.trial.trial import Trial, job_of, warn
from tune.worker.supervised import describe_exit

log = logging.getLogger("tune.trial")

# How long a rank waits for output before it hears from the others.
_SECONDS_BETWEEN_EXCHANGES = 0.05
_SHOWN_LINES, _SEARCHED_LINES, _SHOWN_CHARACTERS = 10, 200, 300
_UNTRAINED = re.compile(r"(?:\b|_)(?:step|iter|iteration)\W{1,4}0(?![\d.])", re.IGNORECASE)


def train(params: Mapping[str, Any], trial: Trial) -> None:
    job = job_of(trial)
    assert job.program.command is not None
    folder = job.files.folder
    wait_for_earlier(folder.path)
    trial.gather(None)
    if trial.rank == 0:
        shutil.rmtree(folder.files, ignore_errors=True)  # or the script might resume from what it finds
    with (
        rendezvous(trial) as meeting,
        tempfile.TemporaryDirectory(prefix="tune-") as scratch,
        folder.log.open("ab", buffering=0) as file,
    ):
        variables = variables_for(trial, job) | meeting
        words = _words(job.program.command, plain(params), trial, Path(scratch))
        if job.program.command.wandb_config:
            variables |= wandb_variables(plain(params), Path(scratch))
        if trial.rank == 0:
            log.info("%s", shlex.join(words))
        if not (program := _find(words[0], variables["PATH"])):
            fix = f"Run chmod +x {words[0]}" if Path(words[0]).is_file() else "Install it, or give its path"
            raise CommandError(f"{words[0]} is not a program that can be run. {fix}")
        record = partial(_record, file, trial.rank, _echoes(job, file))
        with Process([program, *words[1:]], variables, folder.path, record) as process:
            _report(_Output(process, trial, job.program.command).evaluations(), trial, job)


def _words(command: Command, params: dict[str, Any], trial: Trial, scratch: Path) -> list[str]:
    values: dict[str, Any] = {f"trial.{name}": getattr(trial, name) for name in ("seed", "number", "repeat")}
    values["epochs"] = trial.max_epochs
    if uses(command.words, "trial.folder"):
        values["trial.folder"] = trial.folder
    if uses(command.words, "args_json_file"):
        values["args_json_file"] = scratch / "params.json"
        values["args_json_file"].write_text(json.dumps(params))
    return fill(command.words, params, values)


def _find(program: str, path: str) -> str | None:
    return sys.executable if program in ("python", "python3") else shutil.which(program, path=path)


def _echoes(job: Job, file: FileIO) -> bool:
    """Whether there is somebody to show the output to. A worker's own output goes to the log already."""
    return "on_read" not in job.trial.options and not os.path.sameopenfile(1, file.fileno())


def _record(file: FileIO, rank: int, echo: bool, stream: int, data: bytes, lines: list[Line]) -> None:
    mark = f"[rank {rank}] " if rank else ""
    with contextlib.suppress(OSError):  # a full disk is reported by the journal
        file.write("".join(f"{mark}{line.text}\n" for line in lines).encode())
        if echo:
            os.write(stream, data)


def _report(evaluations: Iterator[Evaluation], trial: Trial, job: Job) -> None:
    """Returns when the command has ended, or is to be ended."""
    assert job.program.command is not None
    metric, first, count = trial.metric, None, -job.program.command.skip
    # Objectives and constraints that have been printed only once, such as a model's size.
    once: dict[str, float] = {}
    for evaluation in evaluations:
        count += 1
        line = evaluation.lines[metric][:_SHOWN_CHARACTERS]
        if on_read := job.trial.options.get("on_read"):
            on_read(evaluation, count)
        if count < 1:
            trial.log(evaluation.values, step=0)
            continue
        if count > trial.max_epochs:
            # One more may be a last evaluation, after which the script saves its model.
            warn(
                trial,
                f"The command prints {metric} more often than the trial has epochs. The rest is not scored, "
                "and the second such line ends the command. Pass it ${epochs}, or raise epochs.",
            )
            if count > trial.max_epochs + 1:
                return
            continue
        first = first or evaluation
        if count == 1 and not job.program.command.skip and _UNTRAINED.search(line):
            what = f"The first {metric} is printed at step 0, and counts as epoch 1."
            warn(trial, f"{what} If the model is untrained there, write skip_evaluations: 1")
        if evaluation.form[1] != first.form[1]:
            forms = " and ".join(f'"{one.form[1]} ..."' for one in (first, evaluation))
            what = f"{metric} is read from two kinds of line, {forms}, and each ends an epoch."
            warn(trial, f"{what} If only one should, give read a pattern for it.")
        if count == 1:
            others = (name for name in job.epochs.objective.names if name in evaluation.lines)
            lines = evaluation.lines
            once = {name: evaluation.values[name] for name in others if lines[name] != lines[metric]}
        else:
            once = {name: value for name, value in once.items() if name not in evaluation.values}
            for name in once:
                warn(trial, f"{name} was printed only with the first {metric}, so it counts for each epoch.")
        if trial.rank == 0:
            trial.report(evaluation.values | once)
        is_complete = count == trial.max_epochs and math.isfinite(evaluation.values[metric])
        if not trial.end_epoch() and not is_complete:
            return
    if count < 1:
        raise CommandError(
            f"the command printed {metric} no more often than skip_evaluations ({job.program.command.skip}), "
            "so nothing was scored"
        )


@dataclass(frozen=True)
class _News:
    """What one rank tells the others."""

    evaluations: list[Evaluation]
    ended: bool
    # The arguments of a CommandError.
    failure: tuple[str, str] | None


class _Output:
    """The evaluations of a trial's commands. All ranks get the same ones, and the same errors."""

    def __init__(self, process: Process, trial: Trial, command: Command) -> None:
        self._process, self._trial, self._command = process, trial, command
        self._reader = Completer(Reader(trial.metric, command.read), job_of(trial).epochs.objective.names)
        self._last: deque[str] = deque(maxlen=_SEARCHED_LINES)

    def evaluations(self) -> Iterator[Evaluation]:
        waiting: list[list[Evaluation]] = [[] for _ in range(self._trial.world_size)]
        speaker, ended = None, False
        while not ended:
            news: list[_News] = self._trial.gather(self._news())
            ended = all(one.ended for one in news)
            for rank, one in enumerate(news):
                waiting[rank] += one.evaluations if speaker in (None, rank) else []
            if speaker is None:
                # Rank 0 speaks for all, unless it is still silent when another is an evaluation further.
                ahead = (r for r, own in enumerate(waiting) if len(own) > (0 if ended or r == 0 else 1))
                speaker = next(ahead, None)
            if speaker is not None:
                yield from waiting[speaker]
                waiting[speaker].clear()
            if failure := next((one.failure for one in news if one.failure), None):
                raise CommandError(*failure)
        if speaker is None:
            what, output = self._trial.gather(self._silence())[0]
            raise CommandError(what, output, no_metric=True, printed=names_with_values(self._last))

    def _news(self) -> _News:
        process = self._process
        evaluations: list[Evaluation] = []
        for line in process.take(_SECONDS_BETWEEN_EXCHANGES):
            if line.text.strip():
                self._last.append(line.text.rstrip()[:_SHOWN_CHARACTERS])
            try:
                evaluations += self._reader.read(line)
            except AmbiguousLine:
                what = f"a line gives {self._trial.metric} twice. Say which one counts: {self._advice()}"
                return _News(evaluations, True, (what, self._tail()))
        if process.outcome is not None:
            evaluations += self._reader.release()
        failure = (self._failure(process.outcome), self._tail()) if process.outcome else None
        return _News(evaluations, process.outcome is not None, failure)

    def _failure(self, outcome: int | str) -> str:
        whose = f"the command of rank {self._trial.rank}" if self._trial.world_size > 1 else "the command"
        if isinstance(outcome, str):
            hint = ". Does the script start with a #! line?" if "format" in outcome else ""
            return f"{whose} could not be run: {outcome}{hint}"
        if outcome < 0:
            return f"{whose} {describe_exit(outcome)}"
        errors = [line for line in [*self._last][-_SHOWN_LINES:] if re.search("(?i)error|exception", line)]
        return ": ".join([f"{whose} {describe_exit(outcome)}", *(errors or [*self._last])[-1:]])

    def _silence(self) -> tuple[str, str]:
        metric = self._trial.metric
        what = f"the command ended without printing {metric}"
        if metric in self._command.read:
            what = f"no line of the command's output matches read.{metric}"
        return f"{what}. Try {self._advice()}", self._tail()

    def _advice(self) -> str:
        metric = self._trial.metric
        pattern = suggest_pattern(metric, self._last).replace("'", "''")
        name = metric if re.fullmatch(r"\w[\w/.@ -]*", metric) else json.dumps(metric)
        return f"read: {{{name}: '{pattern}'}}"

    def _tail(self) -> str:
        lines = [f"  {line}" for line in [*self._last][-_SHOWN_LINES:]]
        return "\n".join(["Its last lines:", *lines]) if lines else "It printed nothing."
