"""Sends a command's epochs to the driver, and waits for the scheduler at each rung."""

import copy
import logging

from tune.distributed.context import DistContext
from tune.protocol.job import Job
from tune.protocol.messages import Channel, EpochDone, Warned
from tune.script.curve import Epoch
from tune.trial import clock
from tune.trial.metrics import Steps

log = logging.getLogger("tune.trial")


class Reporter:
    """What `trial/epochs.py` is to a trainable. Every rank has one, and is given the same epochs."""

    def __init__(self, job: Job, ranks: DistContext, channel: Channel) -> None:
        self._job, self._ranks, self._channel = job, ranks, channel
        self._running_score = copy.deepcopy(job.epochs.running_score)
        self._steps = Steps(channel, active=ranks.rank == 0)
        self._began, self._goes_on = clock.now(), True
        # The last epoch that counts, and how many the command has trained after it.
        self.epoch = self.unscored = 0

    @property
    def best_epoch(self) -> int | None:
        return self._running_score.best_epoch

    def add(self, epoch: Epoch) -> bool:
        """Returns whether the command is to go on."""
        if not self._goes_on:
            self.unscored = epoch.number - self.epoch
            return False
        if on_read := self._job.trial.options.get("on_read"):
            on_read(epoch)
        if epoch.number == 0:
            self._steps.add(epoch.values, step=0)
        else:
            self._goes_on = self._report(epoch.number, epoch.values)
        return self._goes_on

    def on_exit(self, was_left: bool) -> None:
        """The command has exited by itself."""
        objective = self._job.epochs.objective
        if was_left:
            self.unscored = objective.epochs - self.epoch
        elif self.epoch == 1 and objective.rungs and self._job.epochs.judged:
            what = f"The command gave {objective.metric} only once, but epochs is {objective.epochs}."
            self._channel.send(Warned(f"{what} A trial can be stopped early only where it gives the metric."))

    def flush(self) -> None:
        self._steps.flush()

    def _report(self, number: int, values: dict[str, float]) -> bool:
        plan, objective = self._job.epochs, self._job.epochs.objective
        self.epoch, rung = number, self._running_score.add(number, values)
        # With no weights to look at, a finite metric vouches for them.
        has_diverged = objective.divergence(values, weights_finite=True) is not None
        if self._ranks.rank == 0 and (plan.replaces or number > plan.recorded_epochs):
            log.info(
                "epoch %d  %s", number, "  ".join(f"{name} {value:.6g}" for name, value in values.items())
            )
            self._steps.flush()
            command = self._job.program.command
            resumable = command is not None and command.resume_args is not None
            weights_finite = not has_diverged and objective.divergence(values) is not None
            seconds = clock.now() - self._began
            self._channel.send(
                EpochDone(number, values, seconds, resumable=resumable, weights_finite=weights_finite)
            )
        goes_on = not has_diverged
        if goes_on and rung is not None and plan.judged and number > plan.recorded_epochs:
            with clock.stopped(self._channel):
                action = self._channel.decision().action
            if action == "pause" and self._ranks.rank == 0:  # the driver logs a stop
                log.info("paused after epoch %d", number)
            goes_on = action == "continue"
        self._began = clock.now()
        # After its last epoch it is left to finish, whatever the sweep's budget.
        return goes_on and (
            number == objective.epochs or not any(self._ranks.exchange(self._channel.halted()))
        )
