"""Runs a trainable on one of its kept checkpoints."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tune.analysis.choice import chosen_checkpoint, pick
from tune.driver.jobs import seed_of
from tune.errors import InputError, SweepError, did_you_mean
from tune.packaging.runtime import provide
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import Channel, Message, Warned
from tune.reporting.formatting import describe_loss, resume_command
from tune.scoring.objective import RunningScore
from tune.storage.record import Record
from tune.storage.trials import TrialState


@dataclass
class _Unrecorded(Channel):
    """An evaluation leaves the record as it is."""

    warn: Callable[[str], None]

    def send(self, message: Message) -> None:
        if isinstance(message, Warned):
            self.warn(message.text)


def refuse_command(record: Record) -> None:
    if record.config.command:
        raise InputError(
            "A command has no checkpoint to evaluate or export.\n"
            "  What it writes to ${trial.folder} is kept in trials/NUMBER/files. Load it from there."
        )


def find_checkpoint(
    record: Record, number: int | None = None, name: str = "best", repeat: int = 0
) -> tuple[TrialState, Path]:
    refuse_command(record)
    trial = pick(record, number)
    kept = chosen_checkpoint(record) if (name, repeat) == ("best", 0) else None
    if kept and kept.run and kept.trial is trial:
        return replace(trial, seed=kept.seed), kept.path
    if repeat >= len(trial.trainings):
        raise InputError(
            f"repeat={repeat}: trial {trial.number} has {len(trial.trainings)}, numbered from 0."
        )
    found = record.checkpoints(trial, repeat)
    path = record.folder_of(trial, trial.trainings[repeat]).checkpoint(name)
    is_winner = not repeat and (trial is record.state.best or record.header.kind == "single")
    lost = is_winner and trial.trainings[0].checkpoint_epochs.get(name) in record.lost_epochs(trial)
    if lost or (name not in found and path.exists()):
        cure = f" To train it again: {resume_command(record)}" if lost else ""
        raise InputError(f"{describe_loss(path)}{cure}")
    if not found:
        having = [str(other.number) for other in record.state.trials if record.checkpoints(other)]
        others = f"These have one: {', '.join(having)}" if having else "Does the trainable call trial.keep?"
        raise InputError(f"Trial {trial.number} has no checkpoint. {others}")
    if name not in found:
        raise InputError(
            f"checkpoint={name}: trial {trial.number} has {', '.join(found)}.{did_you_mean(name, found)}"
        )
    return trial, found[name]


def evaluate(
    record: Record,
    trial: TrialState,
    checkpoint: Path,
    device: str | None,
    options: Mapping[str, Any] | None = None,
    torchrun: bool = True,
    warn: Callable[[str], None] = lambda text: None,
    repeat: int = 0,
    has_trained: bool = False,
) -> dict[str, float]:
    """With `has_trained`, the trainable has run in this process, so the evaluation gets one of its own."""
    provide(record.config.runtime)
    from tune.worker.devices import choose_device
    from tune.worker.local import local_runner

    trainable, workdir = record.find_trainable()
    program = Program.of(record.config, workdir, record.header.hash_seed)
    program = replace(program, trainable=trainable, torchrun=torchrun and program.torchrun)
    seed = seed_of(record.config, trial, repeat)
    job = Job(
        program,
        TrialSpec(trial.params, trial.number, repeat, seed, evaluating=True, options=options or {}),
        EpochPlan(RunningScore(trial.objective)),
        Files(record.folder.trial(trial.number).repeat(repeat), checkpoint, frozen=record.frozen),
    )
    with local_runner(program, choose_device(device), is_used=has_trained) as run:
        exited = run(job, _Unrecorded(warn))
    if exited.how == "rejected":
        raise SweepError(f"The trainable rejected trial {trial.number}: {exited.error}")
    if exited.error:
        raise SweepError(
            f"The evaluation of trial {trial.number} failed.\n{exited.traceback or exited.error}"
        )
    return exited.values


def check_writable(word: str, target: Path) -> None:
    """Before the work, so that a slip in a path costs nothing."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{word}={target}: cannot make its folder: {error.strerror}") from None
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{word}={target}: its folder is read-only. Write a path in another.")
    if target.is_dir():
        raise InputError(f"{word}={target} is a folder. Write a file's name, such as {target / 'out.pt'}")
