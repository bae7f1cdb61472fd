"""Chooses the configuration to use and its checkpoint, and lists the reruns that are still needed."""

from pathlib import Path
from typing import Any, NamedTuple

from tune.analysis.audit import wanted_for_audit
from tune.analysis.confirmation import confirmation, wanted_for_confirmation
from tune.analysis.dimensions import dimensions
from tune.analysis.options import verdict
from tune.errors import InputError
from tune.storage.record import Record
from tune.storage.reruns import Rerun, Reruns, rerun_of
from tune.storage.trials import TrialState


class Checkpoint(NamedTuple):
    """A checkpoint of the chosen trial's configuration."""

    trial: TrialState
    path: Path
    # The seed that it was trained under, on which a trainable's split of its data may depend.
    seed: int
    # The run on a fresh seed that wrote it, if the trial's own will not do.
    run: TrialState | None = None


def chosen_trial(record: Record, reruns: Reruns | None = None) -> TrialState | None:
    """The trial that "the winner" means everywhere: the confirmation's choice, else the search's best.

    Of a single run, it is that run's only trial.
    """
    state = record.state
    if record.header.kind == "single":
        return next(iter(state.trials), None)
    confirmed = record.config.confirm and confirmation(
        record.config, state, (reruns or Reruns(record)).ended()
    )
    return confirmed.choice.trial if confirmed and confirmed.choice else state.best


def pick(record: Record, number: int | None) -> TrialState:
    """The trial with that number, or by default the chosen one."""
    trials = record.state.trials
    if number is not None and number >= len(trials):
        raise InputError(f"trial={number}: the sweep has {len(trials)} trials, numbered from 0.")
    if (trial := chosen_trial(record) if number is None else trials[number]) is None:
        raise InputError(f"{record.folder.path} has no winner. Name a trial with trial=N.")
    return trial


def chosen_checkpoint(record: Record, reruns: Reruns | None = None) -> Checkpoint | None:
    """The chosen trial's checkpoint.

    If the trial was stopped early or its checkpoint is gone, that of its best fresh seed.
    """
    trial = chosen_trial(record, reruns)
    if trial is None:
        return None
    path = record.checkpoints(trial).get("best")
    own = Checkpoint(trial, path, record.config.seed) if path else None
    if (own and trial.status == "completed") or not record.config.confirm:
        return own
    reruns = reruns or Reruns(record)
    run = reruns.best_confirmations().get(trial.number)
    if run and run.seed is not None and (path := reruns.checkpoints(run).get("best")):
        return Checkpoint(trial, path, run.seed, run)
    return own


def with_files(record: Record, trial: TrialState) -> tuple[Record, TrialState]:
    """The run whose files stand for a command's trial, and the record that it is in.

    That is the trial, unless it is the confirmed one, and was stopped early or has lost its files. Then it
    is its best fresh seed.
    """

    def has_files(of: Record, run: TrialState) -> bool:
        return any(path.is_file() for path in of.files_of(run).rglob("*"))

    wanted = wanted_for_confirmation(record.config, record.state) if record.config.command else []
    is_finalist = any(rerun.trial == trial.number for rerun in wanted)
    if is_finalist and not (trial.status == "completed" and has_files(record, trial)):
        reruns = Reruns(record)
        run = reruns.best_confirmations().get(trial.number)
        if run and trial is chosen_trial(record, reruns) and has_files(reruns, run):
            return reruns, run
    return record, trial


def summary_of(record: Record) -> dict[str, Any]:
    """The content of `summary.json`."""
    summary = record.summary() | _compared(record)
    if summary["best"] is None or (trial := chosen_trial(record)) is None:
        return summary
    summary["best"] = best = summary["trials"][trial.number]
    if (kept := chosen_checkpoint(record)) and kept.run:
        best["checkpoint"] = kept.path.relative_to(record.folder.path).as_posix()
        best["checkpoint_value"] = kept.run.trainings[0].running_score.score
    return summary


def _compared(record: Record) -> dict[str, Any]:
    config, state = record.config, record.state
    if config.compared is None:
        return {}
    confirmed = confirmation(config, state, Reruns(record).ended()) if config.confirm else None
    found = verdict(config.compared, state, dimensions(config.params, state.trials), confirmed)
    doubted, entries = {doubts.option.index for doubts in found.doubts}, []
    for option in sorted(found.options, key=lambda option: option.index):
        best, fresh = option.best, found.finalists.get(option.index)
        entry = {"option": option.value, "best": best and best.number, "score": best and best.score}
        entry |= {"params": best and best.params, "trials": len(option.trials)}
        entries.append(entry | {"fresh_scores": fresh and fresh.scores, "fair": option.index not in doubted})
    clear = None if found.noise is None else found.is_clear
    leader = found.options[0].value if found.options[0].best else None
    return {
        "compared": entries,
        "verdict": {"leader": leader, "gap": found.gap, "noise": found.noise, "clear": clear},
    }


def wanted_for_test(record: Record, reruns: Reruns) -> list[Rerun]:
    confirmed = confirmation(record.config, record.state, reruns.ended())
    kept = chosen_checkpoint(record, reruns) if confirmed and confirmed.choice else None
    return [Rerun("test", kept.trial.number, kept.seed)] if kept else []


def owed(record: Record, reruns: Reruns) -> list[Rerun]:
    """The reruns that have not ended, in the order to start them.

    The test run is added once the confirmation is over.
    """
    config, state, ended = record.config, record.state, reruns.ended()
    wanted = wanted_for_confirmation(config, state) + wanted_for_audit(config, state, ended)
    return [rerun for rerun in wanted + wanted_for_test(record, reruns) if rerun not in ended] or _lost(
        record, reruns
    )


def _lost(record: Record, reruns: Reruns) -> list[Rerun]:
    """One of the confirmed trial's fresh seeds, if no checkpoint of that trial is left."""
    confirmed = confirmation(record.config, record.state, reruns.ended())
    if not (confirmed and confirmed.choice) or chosen_checkpoint(record, reruns):
        return []
    run = min(confirmed.choice.runs, key=TrialState.rank_key)
    return [rerun_of(run)] if all(map(reruns.lost_epochs, confirmed.choice.runs)) else []
