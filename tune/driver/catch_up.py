"""Redoes what follows from the record, for a sweep that was killed or whose MLflow was away."""

import os
from contextlib import ExitStack
from typing import NamedTuple

from tune.config import SweepConfig
from tune.driver.reports import present
from tune.errors import InputError
from tune.reporting.view import View
from tune.storage.record import Record
from tune.storage.remote.paths import uri_of
from tune.storage.remote.recorder import driving
from tune.tracking.address import tracking_uri
from tune.tracking.tracker import Tracker


class CaughtUp(NamedTuple):
    """MLflow's URI, whether that store has the sweep's runs, and whether it lacks nothing."""

    uri: str | None
    has_runs: bool = True
    is_whole: bool = True


def catch_up(record: Record, uri: str | None, tracked: bool, view: View) -> CaughtUp:
    if record.is_driven() or not os.access(record.folder.path, os.W_OK):
        return CaughtUp(record.header.launches[-1].mlflow_uri)
    with ExitStack() as held:
        try:
            make_recorder = held.enter_context(driving(record.folder))
        except InputError as error:  # such as a bucket that this machine may only read
            view.warn(f"MLflow was not brought up to date: {error}")
            return CaughtUp(record.header.launches[-1].mlflow_uri)
        record.refresh()
        record.state.abandon()
        if uri_of(record.folder.path):  # taking the folder has put the bucket's report back, which may be old
            present(record, view.warn)
        recorder = make_recorder(record, lambda event: None)
        recorder.tidy()
        try:
            uri = _store(record, uri) if tracked else None
            with Tracker(record, uri, view.warn, must_answer=True, trains=False) as tracker:
                tracker.check()
                tracker.follow(record.folder)
                tracker.finish(view.progress)
            caught_up = CaughtUp(uri, tracker.finished, tracker.up_to_date)
        except InputError as error:
            view.warn(str(error))
            caught_up = CaughtUp(uri, has_runs=False, is_whole=False)
        recorder.write_summary()
    return caught_up


def _store(record: Record, uri: str | None) -> str | None:
    data = record.config.to_data()
    config = (
        SweepConfig.from_data(data | {"mlflow": (data["mlflow"] or {}) | {"uri": uri}})
        if uri
        else record.config
    )
    return tracking_uri(config, record.header.launches)
