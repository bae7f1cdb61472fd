"""Runs every analysis of a sweep once, for the terminal, the report and MLflow."""

from dataclasses import dataclass
from pathlib import Path

from tune.analysis.advice import Advice, advise
from tune.analysis.audit import Audit, audit
from tune.analysis.choice import chosen_checkpoint, chosen_trial, owed, wanted_for_test
from tune.analysis.confirmation import Confirmation, confirmation
from tune.analysis.dimensions import Dimension, dimensions
from tune.analysis.extrapolation import Trend, trends
from tune.analysis.noise import Luck, luck
from tune.analysis.options import Verdict, verdict
from tune.analysis.ranking import normalized_ranks
from tune.search.early_results import EarlyResults, early_results
from tune.search.proposer import transfer_of
from tune.space import identity
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState

_FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Learning:
    """What became of the earlier sweeps' advice."""

    # For each, the correlation of its predictions with the first results of the trials that it has not run
    # itself, and how many those are. Empty with too few of them.
    correlations: list[float]
    new_trials: int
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
    searched = record.config.params.searched
    known = {identity(searched(trial.params)) for sweep in record.history.sweeps for trial in sweep.trials}
    new = [
        t.number for t in state.finished if t.origin != "learnt" and identity(searched(t.params)) not in known
    ]
    return Learning(
        transfer.correlations(among=new).tolist() if len(new) >= _FEWEST_TRIALS else [],
        len(new),
        followed=int((transfer.weights() > 0).sum()),
        best=next((pair for pair in places if pair[0].origin == "learnt"), None),
    )


@dataclass(frozen=True)
class Findings:
    """The results of all analyses of one sweep."""

    record: Record
    dimensions: list[Dimension]
    normalized_ranks: dict[int, float]
    advice: Advice
    early_results: EarlyResults
    luck: Luck | None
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
    # Both under `compare`. There are trends only where its options are numbers.
    verdict: Verdict | None
    trends: list[Trend]


def findings_of(record: Record) -> Findings:
    config, state, reruns = record.config, record.state, Reruns(record)
    searched, kept = dimensions(config.params, state.trials), chosen_checkpoint(record, reruns)
    confirmed, compared = confirmation(config, state, reruns.ended()), config.compared
    return Findings(
        record,
        searched,
        normalized_ranks(state),
        advise(state, searched),
        early_results(state),
        luck(state),
        confirmed,
        audit(config, state, reruns.ended()),
        choice=chosen_trial(record, reruns),
        checkpoint=kept and kept.path,
        test=next(map(reruns.ended().get, wanted_for_test(record, reruns)), None),
        owed=len(owed(record, reruns)),
        learning=learning(record),
        verdict=verdict(compared, state, searched, confirmed) if compared else None,
        trends=trends(compared, state, searched) if compared else [],
    )
