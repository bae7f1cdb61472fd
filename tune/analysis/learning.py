"""Whether the sweeps of `learn_from` have helped."""

from dataclasses import dataclass

from tune.search.learning import transfer_of
from tune.storage.record import Record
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
