"""Redoes what follows from the record, for a sweep that was killed or whose MLflow was away."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from tune.config import SweepConfig
from tune.driver.reports import present
from tune.errors import InputError
from tune.storage.record import Record
from tune.storage.remote.paths import uri_of
from tune.storage.remote.recorder import driving
from tune.tracking.address import tracking_uri
from tune.tracking.tracker import Tracker


def catch_up(
    record: Record, uri: str | None, tracked: bool, warn: Callable[[str], None]
) -> tuple[str | None, bool]:
    """Returns MLflow's URI, and whether MLflow is now up to date."""
    if record.is_driven() or not os.access(record.folder.path, os.W_OK):
        return record.header.launches[-1].mlflow_uri, True
    with ExitStack() as held:
        try:
            make_recorder = held.enter_context(driving(record.folder))
        except InputError as error:  # such as a bucket that this machine may only read
            warn(f"MLflow was not brought up to date: {error}")
            return record.header.launches[-1].mlflow_uri, True
        record.refresh()
        record.state.abandon()
        if uri_of(record.folder.path):  # taking the folder has put the bucket's report back, which may be old
            present(record, warn)
        recorder, caught_up = make_recorder(record, lambda event: None), True
        recorder.tidy()
        try:
            uri = _store(record, uri) if tracked else None
            with Tracker(record, uri, warn, must_answer=True) as tracker:
                tracker.check()
                tracker.follow(record.folder)
                tracker.finish(patient=True)
            caught_up = tracker.up_to_date
        except InputError as error:
            warn(str(error))
            caught_up = False
        recorder.write_summary()
    return uri, caught_up


def _store(record: Record, uri: str | None) -> str | None:
    data = record.config.to_data()
    config = (
        SweepConfig.from_data(data | {"mlflow": (data["mlflow"] or {}) | {"uri": uri}})
        if uri
        else record.config
    )
    return tracking_uri(config, record.header.launches)
