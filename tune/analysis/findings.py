"""Runs every analysis of a sweep once, for the terminal, the report and MLflow."""

from dataclasses import dataclass
from pathlib import Path

from tune.analysis.advice import Advice, advise
from tune.analysis.audit import Audit, audit
from tune.analysis.choice import chosen_checkpoint, chosen_trial, owed, wanted_for_test
from tune.analysis.confirmation import Confirmation, confirmation
from tune.analysis.dimensions import Dimension, dimensions
from tune.analysis.importance import Importance, importance
from tune.analysis.ranking import normalized_ranks
from tune.search.proposer import transfer_of
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState

_FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Learning:
    """What became of the earlier sweeps' advice."""

    # For each, the correlation of its predictions with the trials' first results. Empty with too few trials.
    correlations: list[float]
    # How many of them still guide the search.
    followed: int
    # The best of the trials that were taken from them, and its place.
    best: tuple[TrialState, int] | None


def learning(record: Record) -> Learning | None:
    state = record.state
    if not (record.history.sweeps and state.results):
        return None
    transfer = transfer_of(record)
    transfer.follow(state)
    places = ((trial, place) for place, trial in enumerate(state.leaders(len(state.trials)), 1))
    return Learning(
        transfer.correlations().tolist() if len(state.finished) >= _FEWEST_TRIALS else [],
        followed=int((transfer.weights() > 0).sum()),
        best=next((pair for pair in places if pair[0].origin == "learnt"), None),
    )


@dataclass(frozen=True)
class Findings:
    """The results of all analyses of one sweep."""

    record: Record
    dimensions: list[Dimension]
    normalized_ranks: dict[int, float]
    importance: Importance | None
    advice: list[Advice]
    confirmation: Confirmation | None
    audit: Audit | None
    # The configuration to use, and a checkpoint of it.
    choice: TrialState | None
    checkpoint: Path | None
    # The run that scored that checkpoint on the test set.
    test: TrialState | None
    # How many runs of the confirmation and the audit have yet to end.
    owed: int
    learning: Learning | None


def findings_of(record: Record) -> Findings:
    config, state, reruns = record.config, record.state, Reruns(record)
    searched, ranking = dimensions(config.params, state.trials), normalized_ranks(state)
    effects, kept = importance(searched, ranking), chosen_checkpoint(record, reruns)
    return Findings(
        record,
        searched,
        ranking,
        effects,
        advise(state, searched, ranking, effects),
        confirmation(config, state, reruns.ended()),
        audit(config, state, reruns.ended()),
        choice=chosen_trial(record, reruns),
        checkpoint=kept and kept.path,
        test=next(map(reruns.ended().get, wanted_for_test(record, reruns)), None),
        owed=len(owed(record, reruns)),
        learning=learning(record),
    )
