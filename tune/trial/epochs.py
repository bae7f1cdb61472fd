"""What happens between epochs: ranks are merged, the checkpoint is written, the verdict is heard."""

import copy
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tune.layout import TrialFolder
from tune.messages import EpochDone, Job, Link, Noticed
from tune.trial.drift import Drift
from tune.trial.kept import Kept, write_checkpoint
from tune.trial.seeds import derive, seed_everything
from tune.trial.steps import Steps
from tune.trial.tally import Number, Sums, Tally, means
from tune.trial.team import Team
from tune.trial.wholeness import lacking

log = logging.getLogger("tune.trial")


class Halted(BaseException):
    """Unwinds the trainable when the sweep ends early. Code after the loop must not take that for the end."""


@dataclass
class _Part:
    """What one rank brings to the end of an epoch."""

    sums: Sums
    saved: set[str]
    drifted: bool
    leaving: bool
    halted: bool


class Epochs:
    def __init__(self, job: Job, team: Team, link: Link) -> None:
        self._job, self._team, self._link = job, team, link
        self._standing = copy.deepcopy(job.standing)
        self._rules = job.standing.rules
        self.kept = Kept(job.checkpoint, team.device)
        self.steps = Steps(link, active=team.rank == 0)
        self.current = self.kept.stored_epoch + (0 if job.evaluating else 1)
        self._tally = Tally()
        self._drift = Drift(self.kept)
        self._saved: set[str] = set()
        self._style: Literal["loop", "calls"] | None = None
        self._over = False
        self._at_break: tuple[_Part, dict[str, Any] | Exception | None] | None = None
        self._began = time.monotonic()

    @property
    def in_setup(self) -> bool:
        return self._style is None

    def report(self, values: Mapping[str, Number], weight: Number | None) -> None:
        self._tally.add(values, weight)
        metric = self._rules.metric
        # A training metric is measured while the weights move, so for it that is no mistake.
        if metric in values and not metric.startswith("train"):
            self._drift.mark()

    def save(self, name: str) -> None:
        if self._over:
            self._notice(f"trial.save({name!r}) came after the loop and kept nothing. Call it in an epoch.")
        self._saved.add(name)

    def loop(self) -> Iterator[int]:
        if self._style is not None:
            raise RuntimeError("Call trial.epochs() once, and do not mix it with trial.end_epoch()")
        self._style = "loop"
        self.kept.restore_state()
        return iter(()) if self._job.evaluating else self._count()

    def _count(self) -> Iterator[int]:
        self._show_unscored(step=self.current - 1)
        self._begin()
        while not self._over:
            try:
                yield self.current
            except GeneratorExit:
                # A break, a return or an exception; only the function's end will tell which. Until then
                # nothing is shared with the other ranks, which an exception would not have reached.
                self._over = True
                self._at_break = self._own_part(leaving=True), self._try_snapshot()
                raise
            self._end(self._own_part(leaving=False))

    def end_by_call(self) -> bool:
        if self._style == "loop":
            raise RuntimeError("trial.end_epoch() is for loops that do not use trial.epochs(). Remove it")
        self._style = "calls"
        if self._over or self._job.evaluating:
            return False
        self._end(self._own_part(leaving=False))
        return not self._over

    def finish(self) -> dict[str, float]:
        """Settles what is open when the function has returned. An evaluation's result is returned."""
        if self._job.evaluating:
            self.kept.check_loaded()
            return means(self._team.exchange(self._tally.take()))
        if self._at_break is not None:
            part, snapshot = self._at_break
            if isinstance(snapshot, Exception):
                raise snapshot
            self._end(part, snapshot)
        elif not self._over and (self._style != "calls" or any(self._team.exchange(bool(self._tally)))):
            self._end(self._own_part(leaving=True))
        if self._rules.metric in self._show_unscored(step=self.current):
            self._notice(f"{self._rules.metric} was reported after the loop, where it is not scored.")
        self.steps.flush()
        return {}

    def _begin(self) -> None:
        seed_everything(derive(self._job.seed, self._team.rank, self.current))
        self._began = time.monotonic()

    def _own_part(self, leaving: bool) -> _Part:
        saved, self._saved = self._saved, set()
        return _Part(self._tally.take(), saved, self._drift.take(), leaving, self._link.halted())

    def _end(self, own: _Part, snapshot: dict[str, Any] | None = None) -> None:
        parts: list[_Part] = self._team.exchange(own)
        if len({part.leaving for part in parts}) > 1:
            raise RuntimeError(
                f"only some ranks left the loop in epoch {self.current}. Every rank must break or return "
                "together: decide from a value that they share, through trial.gather"
            )
        self.kept.check_loaded()
        halted = any(part.halted for part in parts)
        go_on = not own.leaving and self.current < self._rules.epochs
        if self.current > self._job.recorded_epochs:
            go_on = self._record(parts, snapshot, final=halted or not go_on) and go_on
        if not go_on:
            self._over = True
        elif halted:
            self._over = True
            raise Halted
        else:
            self.current += 1
            self._begin()

    def _record(self, parts: list[_Part], snapshot: dict[str, Any] | None, final: bool) -> bool:
        """Hands the epoch to the driver. Returns whether its values and its verdict let the trial go on."""
        epoch, job, leaving = self.current, self._job, parts[0].leaving
        values = means(part.sums for part in parts)
        rung = self._standing.add(epoch, values)
        diverged = self._rules.divergence(values) is not None
        if any(part.drifted for part in parts) and not diverged:
            self._notice(
                f"The weights changed after {self._rules.metric} was reported, so the checkpoint is not what "
                "was scored. Train first, then validate and report."
            )
        if self._team.rank == 0:
            seconds = time.monotonic() - self._began
            saved = tuple(sorted(set().union(*(part.saved for part in parts))))
            due = final or saved or epoch % job.checkpoint_every == 0 or epoch == self._standing.best_epoch
            may_wait = job.may_wait and job.judged and rung is not None and not (leaving or diverged)
            if checkpoint := bool((due or may_wait) and self.kept and not diverged):
                snapshot = snapshot or self.kept.snapshot(epoch)
                write_checkpoint(snapshot, TrialFolder(job.folder).epoch_checkpoint(epoch))
            whole = may_wait and self._is_whole(snapshot or {})
            log.info("epoch %d  %s", epoch, "  ".join(f"{k} {v:.6g}" for k, v in values.items()))
            self.steps.flush()
            self._link.send(EpochDone(epoch, values, seconds, checkpoint, saved, leaving, whole))
        if diverged or leaving:
            return False
        return self._link.verdict() if rung is not None and job.judged else True

    def _is_whole(self, snapshot: dict[str, Any]) -> bool:
        if self._style == "calls":
            cause, cure = (
                "A loop on trial.end_epoch() cannot go on exactly where it was",
                "Use trial.epochs()",
            )
        elif missing := lacking(snapshot):
            cause, cure = f"The checkpoint holds {missing}", "Give trial.keep the whole training state"
        else:
            return True
        self._notice(
            f"{cause}, so ASHA stops trials and promotes none later. {cure}, or write asha.promote=false."
        )
        return False

    def _try_snapshot(self) -> dict[str, Any] | Exception | None:
        try:
            return self.kept.snapshot(self.current) if self._team.rank == 0 else None
        except Exception as error:
            # Python would swallow an error raised while a generator closes.
            return error

    def _show_unscored(self, step: int) -> dict[str, float]:
        """Reports from outside any epoch are shown like step metrics."""
        values = means(self._team.exchange(self._tally.take()))
        self._drift.take()
        self.steps.add(values, step)
        return values

    def _notice(self, text: str) -> None:
        if self._team.rank == 0:
            self._link.send(Noticed(text))
