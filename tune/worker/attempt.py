"""Runs a trainable once, and says how that ended."""

import contextlib
import importlib
import logging
import socket
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from tune.compat import mlflow as own_mlflow
from tune.compat.scratch_writes import sparing_files
from tune.compat.torch import sharing_the_process_group, watching_files
from tune.distributed.context import DistContext, start_lone_group
from tune.errors import CommandError, PortingError
from tune.protocol.job import Job
from tune.protocol.messages import Channel, Exited, Warned, fixed_seed_warning
from tune.space import look_up
from tune.system.files import is_disk_full
from tune.system.redaction import hide, redact, secret_names, with_secrets
from tune.trial import caching, clock
from tune.trial.epochs import Epochs, Halted, NotKept, Rejected
from tune.trial.params import WatchedParams
from tune.trial.seeds import seed_everything
from tune.trial.trial import Trial
from tune.worker import standalone
from tune.worker.importing import import_warnings, load_trainable
from tune.worker.output import logging_to
from tune.worker.shared_saves import AnothersWeights, SharedSaves

log = logging.getLogger("tune.trial")

_LONGEST_ERROR = 1000


def attempt(job: Job, dist_context: DistContext, channel: Channel, reraise: bool = False) -> Exited:
    """Runs the trainable in this process, and sends and returns how it ended.

    Nothing that the trainable changes in the process is put back, so each attempt needs one of its own.
    `reraise` lets a debugger see the error.
    """
    try:
        job = _with_secrets(job)
    except KeyError as missing:
        what = f"${{secret:{missing.args[0]}}} is not set, where the sweep runs or on {socket.gethostname()}"
        channel.send(exited := Exited("raised", dist_context.rank, what, in_setup=True, ends_sweep=True))
        return exited
    if job.program.command:
        return _run_command(job, dist_context, channel)
    params, rank = WatchedParams(job.trial.params), dist_context.rank
    if length := job.epochs.objective.epochs_from:
        look_up(params, length)  # the sweep reads it, so the loop need not
    epochs: Epochs | None = None
    notes = None if job.check.scratch else caching.scratch()
    saves = SharedSaves(
        job.files.folder.path, job.trial.identity, notes, lambda: bool(epochs and epochs.has_begun_training)
    )

    def say(text: str) -> None:
        channel.send(Warned(text))

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(logging_to(job.files.folder.log, rank))
            stack.enter_context(contextlib.chdir(job.program.workdir))
            stack.enter_context(standalone.as_under_torchrun(dist_context, job.program.torchrun))
            train = load_trainable(job.program.trainable, job.program.workdir)
            for warning in import_warnings[job.program.trainable]:
                say(warning)
            torch.set_num_threads(job.program.threads)
            stack.enter_context(sharing_the_process_group(start_lone_group))
            stack.enter_context(watching_files(saves.saving, saves.loading))
            if job.check.scratch:
                stack.enter_context(sparing_files(job.files.folder.path))
            epochs = Epochs(job, dist_context, channel)
            stack.callback(epochs.files.close)
            stack.enter_context(own_mlflow.redirecting(_for_mlflow(job, rank, epochs, channel)))
            if job.trial.varies_seed:
                stack.enter_context(epochs.own_seeds.watching())
            if rank == 0:
                log.info("trial %d, from epoch %d: %s", job.trial.number, epochs.current, job.trial.params)
            seed_everything(job.trial.seed)
            trial = Trial(job, dist_context, epochs, params)
            stack.enter_context(epochs.watching_set_up())
            values = epochs.finish(standalone.call(train, params, trial))
            seeds = epochs.own_seeds.by_line if job.trial.varies_seed else {}
            # A loop that takes its fold from `trial.repeat` may well want one seed for all folds.
            by_repeats = job.epochs.objective.repeats > 1
            has_read_it = vars(trial).keys() & ({"seed", "repeat"} if by_repeats else {"seed"})
            if seeds and rank == 0 and not has_read_it:
                say(fixed_seed_warning([*seeds], "repeats" if by_repeats else "confirm"))
            exited = Exited("returned", rank, values=values, seeds=seeds, did_nothing=epochs.did_nothing)
        except Halted:
            exited = Exited("halted", rank)
        except NotKept as lack:
            exited = Exited("not kept", rank, lost=lack.args)
        except (Exception, SystemExit, Rejected) as error:
            if isinstance(error, Rejected) or standalone.is_pruned(error):
                reason = redact(str(error))[:_LONGEST_ERROR] or "the trainable raised TrialPruned"
                exited = Exited("rejected", rank, reason)
                log.info("rejected: %s", reason)
            else:
                exited = _failure(error, rank, in_setup=epochs is None or epochs.in_setup)
                exited = replace(exited, ends_sweep=isinstance(error, AnothersWeights))
                log.error("%s", exited.traceback)
                if reraise:
                    stack.close()
                    channel.send(exited)
                    raise
    for warning in dict.fromkeys(caching.take_warnings()):
        say(warning)
    exited = replace(exited, unread=tuple(params.unread()), saved_to=tuple(saves.paths))
    channel.send(exited)
    return exited


def _for_mlflow(job: Job, rank: int, epochs: Epochs, channel: Channel) -> own_mlflow.Attempt:
    return own_mlflow.Attempt(
        job.trial.mlflow,
        own_store=job.files.folder.files.absolute() / (f"mlruns-{rank}" if rank else "mlruns"),
        say=lambda text: channel.send(Warned(text)),
        log=epochs.steps.add,
        is_repeating=lambda: epochs.is_repeating,
        waiting=lambda: clock.stopped(channel),
        logging=epochs.files.unwatched,
    )


def _with_secrets(job: Job) -> Job:
    """Raises KeyError for a variable that is not set."""
    program, command = job.program, job.program.command
    names = secret_names([job.trial.params, command and [command.words, command.resume_args]])
    secrets = {name: with_secrets(f"${{secret:{name}}}", program.secrets) for name in names}
    hide(program.hidden, secrets.values())
    if not secrets:
        return job
    trial = replace(job.trial, params=with_secrets(job.trial.params, secrets))
    return replace(job, program=replace(program, secrets=secrets), trial=trial)


def _run_command(job: Job, dist_context: DistContext, channel: Channel) -> Exited:
    rank = dist_context.rank
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(logging_to(job.files.folder.log, rank))
            if rank == 0:
                log.info("trial %d: %s", job.trial.number, job.trial.params)
            exited: Exited = importlib.import_module(job.program.trainable).train(job, dist_context, channel)
        except CommandError as error:
            what, output = redact(str(error))[: 3 * _LONGEST_ERROR], redact(error.output)
            exited = Exited("raised", rank, what, output, error.in_setup, ends_sweep=error.ends_sweep)
            exited = replace(exited, no_metric=error.no_metric, printed=tuple(error.printed))
            log.error("%s", what)
        except Exception as error:
            exited = _failure(error, rank, in_setup=False)
            log.error("%s", exited.traceback)
    channel.send(exited)
    return exited


def _failure(error: BaseException, rank: int, in_setup: bool) -> Exited:
    line = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, PortingError):
        line = str(error)
    elif hint := standalone.hint_for(line):
        line = f"{line.rstrip('.')}. {hint}"
        error.add_note(hint)  # for the commands that show only the traceback
    explained = traceback.TracebackException.from_exception(error)
    while explained.stack and _is_ours(explained.stack[0].filename):
        del explained.stack[0]
    if isinstance(error, SystemExit):
        line = f"the trainable called sys.exit({error.code!r}). Use return to end a trial"
    how: Literal["disk full", "raised"] = "disk full" if is_disk_full(error) else "raised"
    return Exited(how, rank, redact(line)[:_LONGEST_ERROR], redact("".join(explained.format())), in_setup)


def _is_ours(filename: str) -> bool:
    return Path(filename).is_relative_to(Path(__file__).parent) or filename.startswith("<frozen")
