"""`learn_from`, as the search uses it. The model is imported only by a sweep that needs it."""

from itertools import islice
from typing import TYPE_CHECKING

from tune.search.samplers.base import Params
from tune.storage.record import Record

if TYPE_CHECKING:
    from tune.search.model.transfer import Transfer

_MOST_LEARNT = 6


def transfer_of(record: Record) -> "Transfer":
    from tune.search.model.transfer import Transfer

    return Transfer(record.config.params, len(record.state.objective.modes), record.history.sweeps)


def learnt_trials(record: Record) -> list[Params]:
    """The best trials of the earlier sweeps, moved into this space. They take at most half of `trials`."""
    config, found = record.launched_config, list[Params]()
    if not record.history.sweeps:
        return found
    most = min(_MOST_LEARNT, ((config.trials or 2 * _MOST_LEARNT) + 1) // 2)
    best = islice(transfer_of(record).best_params(), 20 * most)
    for params in config.rules.among(map(config.params.nearest, best)):
        if params not in found and len(found) < most:
            found.append(params)
    return found
