"""Chooses the configuration to use and its checkpoint, and lists the reruns that are still needed."""

from pathlib import Path
from typing import NamedTuple

from tune.analysis.audit import wanted_for_audit
from tune.analysis.confirmation import confirmation, wanted_for_confirmation
from tune.storage.record import Record
from tune.storage.reruns import Rerun, Reruns
from tune.storage.trials import TrialState


class Checkpoint(NamedTuple):
    """A checkpoint of the chosen trial's configuration."""

    trial: TrialState
    path: Path
    # The seed that it was trained under, on which a trainable's split of its data may depend.
    seed: int


def chosen_trial(record: Record, reruns: Reruns) -> TrialState | None:
    """The confirmation's choice where there is one, else the sweep's winner."""
    confirmed = confirmation(record.config, record.state, reruns.ended())
    return confirmed.choice.trial if confirmed and confirmed.choice else record.state.best


def chosen_checkpoint(record: Record, reruns: Reruns) -> Checkpoint | None:
    """The chosen trial's checkpoint.

    If the trial was stopped early or its checkpoint is gone, that of its best fresh seed.
    """
    trial = chosen_trial(record, reruns)
    if trial is None:
        return None
    path = record.checkpoints(trial).get("best")
    own = Checkpoint(trial, path, record.config.seed) if path else None
    if own and trial.status == "completed":
        return own
    run = reruns.best_confirmations().get(trial.number)
    if run and run.seed is not None and (path := reruns.checkpoints(run).get("best")):
        return Checkpoint(trial, path, run.seed)
    return own


def wanted_for_test(record: Record, reruns: Reruns) -> list[Rerun]:
    confirmed = confirmation(record.config, record.state, reruns.ended())
    kept = chosen_checkpoint(record, reruns) if confirmed and confirmed.choice else None
    return [Rerun("test", kept.trial.number, kept.seed)] if kept else []


def owed(record: Record, reruns: Reruns) -> list[Rerun]:
    """The reruns that have not ended, in the order to start them.

    The test run is added once the confirmation is over.
    """
    config, state, ended = record.config, record.state, reruns.ended()
    wanted = wanted_for_confirmation(config, state) + wanted_for_audit(config, state)
    return [rerun for rerun in wanted + wanted_for_test(record, reruns) if rerun not in ended]
