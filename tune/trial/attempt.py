"""Runs a trainable once, and says how that ended."""

import contextlib
import logging
import traceback
from pathlib import Path
from typing import Literal

from tune.files import is_disk_full
from tune.layout import TrialFolder
from tune.messages import Exited, Job, Link, Noticed
from tune.redaction import redact
from tune.tracking.guest import hosting
from tune.trial import porting
from tune.trial.epochs import Epochs, Halted
from tune.trial.importing import import_warnings, load_trainable
from tune.trial.params import WatchedParams
from tune.trial.porting import PortingError
from tune.trial.seeds import seed_everything
from tune.trial.surroundings import logging_to, torch_settings
from tune.trial.team import Team
from tune.trial.trial import Trial

log = logging.getLogger("tune.trial")

_LONGEST_ERROR = 1000


def attempt(job: Job, team: Team, link: Link, reraise: bool = False) -> Exited:
    """Sends how it ended down the link, and returns it. `reraise` then lets a debugger see the error."""
    params, epochs = WatchedParams(job.params), None

    def say(text: str) -> None:
        link.send(Noticed(text))

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(logging_to(TrialFolder(job.folder).log, team.rank))
            stack.enter_context(contextlib.chdir(job.workdir))
            stack.enter_context(porting.as_under_torchrun(team.device))
            # Imported first: what a module sets or draws on import happens only once in a warm process.
            train = load_trainable(job.trainable, job.workdir)
            for warning in import_warnings[job.trainable]:
                say(warning)
            stack.enter_context(torch_settings(job.threads))
            stack.enter_context(porting.sharing_the_process_group())
            stack.enter_context(porting.watching_saves(job.number, say))
            stack.enter_context(hosting(job.mlflow, say))
            epochs = Epochs(job, team, link)
            if team.rank == 0:
                log.info("trial %d, from epoch %d: %s", job.number, epochs.current, job.params)
            seed_everything(job.seed)
            porting.call(train, params, Trial(job, team, epochs, params))
            values = epochs.finish()
            exited = Exited("returned", team.rank, unread=tuple(params.unread()), values=values)
        except Halted:
            exited = Exited("halted", team.rank)
        except (Exception, SystemExit) as error:
            exited = _failure(error, team.rank, in_setup=epochs is None or epochs.in_setup)
            log.error("%s", exited.traceback)
            if reraise:
                stack.close()
                link.send(exited)
                raise
    link.send(exited)
    return exited


def _failure(error: BaseException, rank: int, in_setup: bool) -> Exited:
    explained = traceback.TracebackException.from_exception(error)
    while explained.stack and _is_ours(explained.stack[0].filename):
        del explained.stack[0]
    line = f"{type(error).__name__}: {error}".removesuffix(": ")
    line = str(error) if isinstance(error, PortingError) else line + porting.hint_for(line)
    if isinstance(error, SystemExit):
        line = f"the trainable called sys.exit({error.code!r}). Use return to end a trial"
    how: Literal["disk full", "raised"] = "disk full" if is_disk_full(error) else "raised"
    return Exited(how, rank, redact(line)[:_LONGEST_ERROR], redact("".join(explained.format())), in_setup)


def _is_ours(filename: str) -> bool:
    return Path(filename).parent == Path(__file__).parent or filename.startswith("<frozen")
