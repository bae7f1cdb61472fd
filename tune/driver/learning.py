"""Reads the sweeps that `learn_from` names."""

from tune.config import SweepConfig
from tune.errors import InputError
from tune.storage.bucket.download import sweeps_under
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.history import History, summarise
from tune.storage.record import Record
from tune.storage.short_names import expand
from tune.storage.state import SweepState


def learn(config: SweepConfig, own: Record | None = None) -> History:
    """What the sweep is to learn from. A resume keeps what it has, unless `learn_from` has changed."""
    asked = config.learn_from or []
    if own and own.history.asked == asked:
        return own.history
    sweeps = {}
    for word in asked:
        try:
            record = (
                _last(config, own) if word == "last" else Record.as_it_stands(expand(word, config.output))
            )
        except InputError as error:
            raise InputError(f"learn_from: {error}") from None
        if record and not (own and record.header.id == own.header.id):
            place = uri_of(record.folder.path) or str(record.folder.path)
            sweeps[record.header.id] = summarise(_rescored(record, config), record.header.id, place)
    return History(asked=asked, sweeps=[*sweeps.values()])


def _rescored(record: Record, config: SweepConfig) -> SweepState:
    """By the new sweep's metric and mode, if the earlier one has reported that too."""
    old, trials = record.config, record.state.trials
    if (old.metric, old.mode) != (config.metric, config.mode) and any(t.curve(config.metric) for t in trials):
        record.use(old.model_copy(update={"metric": config.metric, "mode": config.mode, "objectives": None}))
    return record.state


def _last(config: SweepConfig, own: Record | None) -> Record | None:
    """The newest sweep with a result under the same `output`. One of the same name comes first."""
    found = [
        (path.parent.name == config.name, header.launches[-1].time, path)
        for path, header in sweeps_under(local_path(config.output), depth=2)
        if header.kind == "sweep" and not (own and header.id == own.header.id)
    ]
    records = (Record.as_it_stands(uri_of(path) or path) for *_, path in sorted(found, reverse=True))
    return next((record for record in records if record.state.results), None)
