"""The end of each epoch: ranks are merged, the checkpoint is written, the scheduler's decision is awaited."""

import contextlib
import copy
import logging
import math
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tune.checkpoint.checkpointer import Checkpointer
from tune.checkpoint.resume.comparison import distance
from tune.checkpoint.resume.files import OwnFiles
from tune.checkpoint.resume.fingerprints import LOST
from tune.checkpoint.resume.variables import LoopVariables
from tune.checkpoint.snapshot import Snapshot
from tune.distributed import fsdp
from tune.distributed.context import DistContext
from tune.protocol.job import Job
from tune.protocol.messages import Channel, Decision, EpochDone, Observed, ReferenceSaved, Warned
from tune.trial import caching, clock
from tune.trial.metrics import MetricAccumulator, Number, Steps, Sums, means
from tune.trial.seeds import OwnSeeds, derive, seed_everything
from tune.trial.weights import WeightWatch

log = logging.getLogger("tune.trial")


class Halted(BaseException):
    """Unwinds the trainable when the sweep ends early. Code after the loop must not take that for the end."""


class Rejected(BaseException):
    """Unwinds a trainable that refuses its configuration, past its own `except Exception`."""


class NotKept(BaseException):
    """Gives up a resume, before a wrong epoch is recorded. Its arguments are what the checkpoint lacks."""


@dataclass
class _Part:
    """What one rank brings to the end of an epoch."""

    sums: Sums
    constants: dict[str, float]
    saved: set[str]
    drifted: bool
    leaving: bool
    halted: bool
    trained: bool
    keeps: bool
    # Why the loop could not go on from a checkpoint of this moment, and what to do about it.
    cannot_pause: tuple[str, str] | None
    # Files that it has read, although they were not those of the checkpoint that it resumed from.
    lost: list[str]


class Epochs:
    """The state of one attempt's epoch loop, behind `Trial`."""

    def __init__(self, job: Job, dist_context: DistContext, channel: Channel) -> None:
        self._job, self._dist_context, self._channel = job, dist_context, channel
        self._running_score = copy.deepcopy(job.epochs.running_score)
        self._objective = job.epochs.objective
        self.checkpointer = Checkpointer(job, dist_context, self._warn)
        self.steps = Steps(channel, active=dist_context.rank == 0)
        self.current = self.checkpointer.stored_epoch + (0 if job.trial.evaluating else 1)
        self._metrics = MetricAccumulator()
        self.own_seeds = OwnSeeds()
        self._weights = WeightWatch(self.checkpointer.weights)
        self.variables = LoopVariables(self.checkpointer, dist_context, caching.results)
        self.variables.skipped += [self, channel]
        is_checked = job.check.compares_variables and not job.trial.evaluating
        self.files = OwnFiles(job.files.folder.files, self.checkpointer.stored_files if is_checked else None)
        self.files.compare()
        # Some of the weights in the resume check's reference checkpoint.
        self._reference: list[float] = []
        # The epoch that the resume check is to be told of.
        self._observed = self.current if job.files.checkpoint and job.check.observe_from is not None else None
        self._first = self.current
        self._saved: set[str] = set()
        self._style: Literal["loop", "calls"] | None = None
        self._over = False
        self._at_break: tuple[_Part, Snapshot | Exception] | None = None
        self._began = clock.now()
        # Objectives and constraints that were reported before any training and not since, such as a size.
        self._constants: dict[str, float] = {}
        self._stepped_in_setup = self.did_nothing = False
        self._set_up = contextlib.ExitStack()

    def watching_set_up(self) -> contextlib.ExitStack:
        """Notices training that no epoch covers. The watch ends with the set-up."""
        hook = register_optimizer_step_pre_hook(lambda *_: setattr(self, "_stepped_in_setup", True))
        self._set_up.enter_context(hook)
        return self._set_up

    @property
    def in_setup(self) -> bool:
        return self._style is None

    @property
    def has_begun_training(self) -> bool:
        return self._stepped_in_setup or not self.in_setup

    @property
    def is_repeating(self) -> bool:
        """Whether it is training an epoch that is already recorded, and stays so."""
        return (
            not (self.in_setup or self._over or self._job.trial.evaluating or self._job.epochs.replaces)
            and self.current <= self._job.epochs.recorded_epochs
        )

    def keep(self, things: Mapping[str, Any]) -> None:
        for name, thing in things.items():
            self.checkpointer.add(name, thing)
            if isinstance(thing, torch.optim.Optimizer):
                self._weights.follow(thing)
        self._weights.note_start()

    def report(self, values: Mapping[str, Number], weight: Number | None) -> None:
        self._metrics.add(values, weight)
        metric, judged = self._objective.metric, [name for name in self._objective.names if name in values]
        is_evaluation = weight is not None or (metric in values and len(values) > 1)
        for name in judged:
            if self.in_setup and not (self._stepped_in_setup or is_evaluation):
                self._constants[name] = float(values[name])
            else:
                self._constants.pop(name, None)
        # A training metric is measured while the weights move, so for it that is no mistake.
        if metric in values and not metric.startswith("train"):
            self._weights.note_report()

    def save(self, name: str) -> None:
        if self._over:
            self._warn(f"trial.save({name!r}) came after the loop and kept nothing. Call it in an epoch.")
        self._saved.add(name)

    def loop(self) -> Iterator[int]:
        if self._style is not None:
            raise RuntimeError("Call trial.epochs() once, and do not mix it with trial.end_epoch()")
        self._style = "loop"
        self._set_up.close()
        self.checkpointer.restore_state()
        loop = iter(()) if self._job.trial.evaluating else self._count()
        self.variables.loop = weakref.ref(loop) if isinstance(loop, Generator) else lambda: None
        return loop

    def _count(self) -> Iterator[int]:
        self.checkpointer.begin_training()
        if self._job.check.compares_variables and (lost := self.variables.start(self.current)):
            raise NotKept(*lost)
        self.files.compare()
        caching.watch_new_results()
        self._show_unscored(step=self.current - 1)
        self.own_seeds.settle()
        self._weights.restart()
        self._begin()
        while not self._over:
            try:
                yield self.current
            except GeneratorExit:
                # A break, a return or an exception; only the function's end will tell which. Until then
                # nothing is shared with the other ranks, which an exception would not have reached.
                self._over = True
                if not sys.is_finalizing():  # when a traceback has held it, and torch would abort
                    self._at_break = self._own_part(leaving=True), self._try_snapshot()
                raise
            with self.files.unwatched():
                self._end(self._own_part(leaving=False))

    def end_by_call(self) -> bool:
        if self._style == "loop":
            raise RuntimeError("trial.end_epoch() is for loops that do not use trial.epochs(). Remove it")
        self._style = "calls"
        self._set_up.close()
        self.checkpointer.end_set_up()
        if self._over or self._job.trial.evaluating:
            return False
        self._end(self._own_part(leaving=False))
        return not self._over

    def finish(self, returned: object = None) -> dict[str, float]:
        """Settles what is open when the function has `returned`. An evaluation's result is returned."""
        if self._job.trial.evaluating:
            self.checkpointer.check_loaded()
            return means(self._dist_context.exchange(self._metrics.take()))
        did_something = returned is not None or self._stepped_in_setup or bool(self._metrics)
        self.did_nothing = self.in_setup and not (did_something or self._job.epochs.recorded_epochs)
        if self._at_break is not None:
            part, snapshot = self._at_break
            if isinstance(snapshot, Exception):
                raise snapshot
            self._end(part, snapshot)
        elif not self._over and (
            self._style != "calls" or any(self._dist_context.exchange(bool(self._metrics)))
        ):
            self._end(self._own_part(leaving=True))
        for name in self._show_unscored(step=self.current).keys() & self._objective.names:
            self._warn(f"{name} was reported after the loop, where it is not scored.")
        self.steps.flush()
        return {}

    def _begin(self) -> None:
        seed_everything(derive(self._job.trial.seed, self._dist_context.rank, self.current))
        self._began = clock.now()

    def _own_part(self, leaving: bool) -> _Part:
        saved, self._saved = self._saved, set()
        self.own_seeds.settle()
        for model in self.checkpointer.models().values():
            fsdp.reshard(model)
        return _Part(
            self._metrics.take(),
            dict(self._constants),
            saved,
            drifted=self._weights.take_changed_since_report(),
            leaving=leaving,
            halted=self._channel.halted(),
            trained=self._has_trained(leaving),
            keeps=bool(self.checkpointer),
            cannot_pause=self._why_it_cannot_pause(),
            lost=self.files.lost(),
        )

    def _has_trained(self, leaving: bool) -> bool:
        if not self._job.epochs.watch_weights or self._weights.take_trained():
            return True
        return leaving or not self.variables.can_reach_weights()

    def _why_it_cannot_pause(self) -> tuple[str, str] | None:
        if self._style == "calls":
            return "A loop on trial.end_epoch() cannot go on exactly where it was", "Use trial.epochs()"
        if not self.checkpointer:
            return "The trainable keeps no checkpoint", "Give trial.keep the whole training state"
        if missing := self.checkpointer.lacks():
            return f"The checkpoint holds {missing}", "Give trial.keep the whole training state"
        return None

    def _end(self, own: _Part, snapshot: Snapshot | None = None) -> None:
        parts: list[_Part] = self._dist_context.exchange(own)
        if len({part.leaving for part in parts}) > 1:
            raise RuntimeError(
                f"only some ranks left the loop in epoch {self.current}. Every rank must break or return "
                "together: decide from a value that they share, through trial.gather"
            )
        if lost := [path for part in parts for path in part.lost]:
            self._over = True
            raise NotKept(*lost)
        self.checkpointer.check_loaded()
        halted = any(part.halted for part in parts)
        continues = not own.leaving and self.current < (self._job.epochs.last_epoch or self._objective.epochs)
        take_snapshot = cache(lambda: snapshot or self._snapshot())
        if self.current > self._job.epochs.recorded_epochs or self._job.epochs.replaces:
            continues = self._record(parts, take_snapshot, final=halted or not continues) and continues
        self._observe(parts, take_snapshot, going_on=continues and not halted)
        if self._job.check.scratch and self.current == self._observed:
            continues = halted = True
        if not continues:
            self._over = True
        elif halted:
            self._over = True
            raise Halted
        else:
            self.current += 1
            self._begin()

    def _record(self, parts: list[_Part], snapshot: Callable[[], Snapshot], final: bool) -> bool:
        """Sends the epoch to the driver. Returns whether the trial continues."""
        epoch, job, leaving = self.current, self._job, parts[0].leaving
        values, trained = means(part.sums for part in parts), parts[0].trained
        if values.keys() & self._objective.names:
            values = parts[0].constants | values
        rung = self._running_score.add(epoch, values, trained)
        weights_finite = self._objective.divergence(values) is not None and self._weights_are_finite(values)
        diverged = self._objective.divergence(values, weights_finite) is not None
        if any(part.drifted for part in parts) and not diverged:
            self._warn(
                f"The weights changed after {self._objective.metric} was reported, so the checkpoint is "
                "not what was scored. Train first, then validate and report."
            )
        ended = clock.now()
        saved = tuple(sorted(set().union(*(part.saved for part in parts))))
        due = final or saved or epoch % job.files.checkpoint_every == 0
        due = due or epoch in (self._running_score.best_epoch, job.epochs.recorded_epochs)
        if epoch <= job.epochs.recorded_epochs:
            rung = None  # the scheduler has had its say
        is_judged = job.epochs.judged and rung is not None
        can_pause = job.epochs.can_pause and is_judged and not (leaving or diverged)
        if checkpoint := bool((due or can_pause) and parts[0].keeps and not diverged):
            snapshot().write(job.files.folder.epoch_checkpoint(epoch))
        elif parts[0].keeps and epoch == self._first:
            snapshot()  # so that what cannot be stored is refused now, and not after hours
        if self._dist_context.rank == 0:
            seconds, waited = ended - self._began, clock.now() - ended
            if can_pause and (obstacle := parts[0].cannot_pause):
                cause, cure = obstacle
                self._warn(
                    f"{cause}, so ASHA stops trials and promotes none later. {cure}, or write "
                    "asha.promote=false."
                )
            resumable = checkpoint and not parts[0].cannot_pause
            log.info("epoch %d  %s", epoch, "  ".join(f"{k} {v:.6g}" for k, v in values.items()))
            self.steps.flush()
            done = EpochDone(
                epoch, values, seconds, checkpoint, saved, leaving, resumable, trained, weights_finite, waited
            )
            self._channel.send(done)
        if diverged or leaving:
            return False
        if rung is None or not job.epochs.judged:
            return True
        decision = self._await_decision()
        if decision.action == "pause" and self._dist_context.rank == 0:  # the driver logs a stop
            log.info("paused after epoch %d", epoch)
        return decision.action == "continue"

    def _await_decision(self) -> Decision:
        if self._job.epochs.seconds_left is None:
            return self._channel.decision()
        self._dist_context.exchange(None)  # no rank may stop the clock while another still works, or hangs
        with clock.stopped(self._channel):
            return self._channel.decision()

    def _weights_are_finite(self, values: Mapping[str, float]) -> bool:
        """With no weights to look at, a finite metric vouches for them."""
        answers = self._dist_context.exchange(self._weights.are_finite())
        seen = [finite for finite in answers if finite is not None]
        return all(seen) if seen else math.isfinite(values.get(self._objective.metric, math.nan))

    def _observe(self, parts: list[_Part], snapshot: Callable[[], Snapshot], going_on: bool) -> None:
        """The resume check's part: it describes one epoch, so that two runs of it can be compared."""
        first = self._job.check.observe_from
        wanted = first is not None and self._observed is None and self.current >= first
        if self.current == self._observed:
            self._describe(means(part.sums for part in parts), snapshot())
        elif wanted and going_on and parts[0].trained and not parts[0].cannot_pause:
            self._observed = self.current + 1
            snapshot().write(self._job.files.folder.reference_checkpoint)
            if self._dist_context.rank == 0:
                self._reference = snapshot().sample
                self._channel.send(ReferenceSaved(self.current, tuple(snapshot().variables)))
            self._await_decision()

    def _describe(self, values: Mapping[str, float], snapshot: Snapshot) -> None:
        if self._dist_context.rank != 0:
            return
        # Not the other names, which may be timings.
        compared = {name: value for name, value in values.items() if self._objective.is_metric_or_loss(name)}
        autotuned = torch.backends.cudnn.benchmark and torch.cuda.is_initialized()
        update = distance(self._reference, snapshot.sample)
        self._channel.send(Observed(self.current, compared, snapshot.sample, update, autotuned))

    def _snapshot(self) -> Snapshot:
        """No loop goes on from a break, or from a call of `end_epoch`."""
        if not (self._job.check.compares_variables and self._style == "loop" and not self._over):
            return self.checkpointer.snapshot(self.current)
        changed = self.variables.changed() | dict.fromkeys(caching.changed_at_once(), LOST)
        snapshot = self.checkpointer.snapshot(self.current, variables=changed, files=self.files.digests())
        snapshot.variables.update(dict.fromkeys(self.checkpointer.unlike_on_ranks(snapshot), LOST))
        return snapshot

    def _try_snapshot(self) -> Snapshot | Exception:
        try:
            snapshot = self._snapshot()
            snapshot.set_aside(self._job.files.folder.path)
        except Exception as error:
            # Python would swallow an error raised while a generator closes.
            return error
        return snapshot

    def _show_unscored(self, step: int) -> dict[str, float]:
        """Reports from outside any epoch are shown like step metrics."""
        values = means(self._dist_context.exchange(self._metrics.take()))
        self._weights.take_changed_since_report()
        self.steps.add(values, step)
        return values

    def _warn(self, text: str) -> None:
        if self._dist_context.rank == 0:
            self._channel.send(Warned(text))
