"""Trains a finished trial again, because the sweep's result needs a checkpoint of it that was lost."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tune.driver.attempts import Attempt
from tune.driver.exits import Outcome
from tune.driver.retraining import Retraining, loss_warning
from tune.driver.search import Search
from tune.protocol.messages import EpochDone, Exited, Progress, StepsLogged, Warned
from tune.search.stop_reasons import StopReason
from tune.storage.record import Record
from tune.storage.steps import StepWriter
from tune.storage.trials import TrialState


def repair_due(record: Record) -> TrialState | None:
    """The winner or a trial on the front, if it lacks a checkpoint."""
    state = record.state
    if record.header.kind == "single":
        results = [trial for trial in state.trials if trial.status == "completed"]
    else:
        results = state.front if state.objective.others else state.leaders(1)
    return next(filter(record.lost_epochs, filter(record.keeps, results)), None)


class Repairs:
    """Starts them one at a time once the search is over, since only then is the winner known."""

    def __init__(self, search: Search) -> None:
        self._search = search

    def num_ready(self, running: Collection[Attempt]) -> int:
        return int(self._due(running) is not None)

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None:
        return Repair(self._search, trial) if (trial := self._due(running)) else None

    def _due(self, running: Collection[Attempt]) -> TrialState | None:
        return repair_due(self._search.record) if self._search.is_over(running) else None


class Repair(Attempt):
    """It replaces the recorded training only at its end, since the code after the loop may write files."""

    kind, outlasts_budget = "repair", True

    def __init__(self, search: Search, trial: TrialState) -> None:
        training = trial.trainings[0]
        search.checks.say(loss_warning(search.record, trial, training) or "")
        self._search, self._retraining = search, Retraining(search.recorder, trial, training)
        self._steps = StepWriter(self._retraining.folder.new_steps)
        job = search.jobs.build(trial, True, training)
        epochs = replace(job.epochs, last_epoch=len(training.epochs))
        super().__init__(replace(job, epochs=epochs, check=replace(job.check, observe_from=None)))

    def on_message(self, message: Progress) -> None:
        if isinstance(message, Warned):
            self._search.checks.say(message.text, message.topic)
        elif isinstance(message, StepsLogged):
            self._steps.add(message.points)
        elif isinstance(message, EpochDone):
            self._retraining.add(message)

    def on_outcome(self, outcome: Outcome, exits: Sequence[Exited]) -> None:
        new = self._retraining.training
        is_scored = new.running_score.is_whole or self._search.is_single
        if is_scored and new.needed_epochs and not (new.divergence or outcome.error):
            self._retraining.replace()
            return
        self.abandon()
        if outcome.meaning != "lost":
            cause = outcome.error or "this time it diverged, or gave no score or no checkpoint"
            lost = f"The lost checkpoint of trial {self.job.trial.number}"
            self._search.stop_reason = StopReason("failed", f"{lost} could not be trained again: {cause}")

    def abandon(self) -> None:
        self._retraining.discard()
