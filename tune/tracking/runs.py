"""Finds a sweep's runs in MLflow, and creates those that are missing. A training never gets two."""

import contextlib
import json
import uuid
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tune.errors import InputError
from tune.protocol.job import run_role
from tune.storage.header import read_header
from tune.storage.integrity import sealed
from tune.storage.layout import SweepFolder
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.system.files import replace_text
from tune.tracking import names
from tune.tracking.store import Store

PARENT, POSITION = "sweep", "tune.position"
# By a metric's name, the step and the timestamp of its last point.
Newest = dict[str, tuple[int, int]]


@dataclass
class Run:
    """What is known locally about one MLflow run."""

    id: str
    artifact_uri: str
    tags: dict[str, str]
    status: str = "RUNNING"
    deleted: bool = False
    # As of when the run was found.
    newest: Newest = field(default_factory=dict)

    @property
    def role(self) -> str:
        return self.tags["tune.run"]


class Runs:
    """One sweep's MLflow runs: the parent, and a child for each trial."""

    def __init__(self, store: Store, record: Record) -> None:
        self._record, self.experiment = record, store.open()
        self.client = store.client
        self._noted = record.mlflow_runs()
        self.metric_names = names.MetricNames(dict(self._noted.get("metric_names", {})))
        # Ask MLflow, not `mlflow.json`: a crash may have come between creating a run and saving its id.
        self.sweep = record.tracking_id
        self._runs = {run.role: run for run in self._search()}
        if PARENT in self._runs and _belong_to_another(self._runs[PARENT], record):
            self.sweep, self._runs, self._noted = uuid.uuid4().hex, {}, {}
            self.note()

    def get(self, role: str, name: str, began: float) -> Run:
        """`role` is PARENT, or what `role_of` gives."""
        if role not in self._runs:
            tags = {"tune.sweep": self.sweep, "tune.run": role}
            if role != PARENT:
                tags["mlflow.parentRunId"] = self._runs[PARENT].id
            made = self.client.create_run(self.experiment, milliseconds(began), tags, run_name=name)
            self._runs[role] = Run(made.info.run_id, made.info.artifact_uri, tags)
        return self._runs[role]

    def find(self, role: str) -> Run | None:
        return self._runs.get(role)

    def delete_other_versions(self, trial: TrialState) -> list[Run]:
        """Deletes the runs of trainings that were replaced or given up, and returns them."""
        wanted = {role_of(trial), run_role(trial.number, trial.trainings[0].next_version or -1)}
        roles = {run_role(trial.number, version) for version in range(trial.restarts + 1)} - wanted
        others = [run for role in roles if (run := self.find(role)) and not run.deleted]
        for run in others:
            self.client.delete_run(run.id)
            run.deleted = True
        return others

    def log(self, run: Run, metrics: list[Metric], params: dict[str, Any], tags: dict[str, Any]) -> None:
        self.note()  # first, so that a metric keeps its name after a crash
        texts = {names.key(key): names.text(value, key) for key, value in tags.items() if value is not None}
        changed = {key: value for key, value in texts.items() if run.tags.get(key) != value}
        if metrics or params or changed:
            self.client.log_batch(
                run.id,
                metrics,
                [Param(names.key(key), names.text(value)) for key, value in params.items()],
                [RunTag(key, value) for key, value in changed.items()],
            )
        run.tags.update(changed)
        for key in (run.tags.keys() & map(names.key, tags)) - texts.keys():
            self.client.delete_tag(run.id, key)
            del run.tags[key]

    def set_status(self, run: Run, status: str, ended: float) -> None:
        run.status = status
        if status == "RUNNING":
            self.client.update_run(run.id, status)
        else:
            self.client.set_terminated(run.id, status, milliseconds(ended))

    def artifacts(self, run: Run) -> ArtifactRepository:
        """Not the client, which would first fetch the whole run."""
        return get_artifact_repository(run.artifact_uri, self.client.tracking_uri)

    def check_deleted(self, role: str) -> bool:
        """Ask whether somebody has deleted a run, which then refuses every write."""
        if (run := self._runs.get(role)) is not None:
            run.deleted = self.client.get_run(run.id).info.lifecycle_stage != "active"
        return run is not None and run.deleted

    def note(self, with_ids: bool = False) -> None:
        """Keeps `mlflow.json` current, for the summary and for the next writer."""
        notes = self._noted | {"sweep": self.sweep, "metric_names": dict(self.metric_names.given)}
        if with_ids:
            found = ((trial, self.find(role_of(trial))) for trial in self._record.state.trials)
            trials = {str(trial.number): run.id for trial, run in found if run}
            notes |= {"experiment_id": self.experiment, "run_id": self._runs[PARENT].id, "trials": trials}
        if notes != self._noted:
            replace_text(self._record.folder.mlflow_runs, sealed(json.dumps(notes, indent=1)))
            self._noted = notes

    def _search(self) -> list[Run]:
        ours = f"tags.`tune.sweep` = '{self.sweep}'"
        search = partial(self.client.search_runs, [self.experiment], ours, ViewType.ALL)
        page = search()
        found = list(page)
        while page.token:
            page = search(page_token=page.token)
            found += page
        return [
            Run(
                run.info.run_id,
                run.info.artifact_uri,
                run.data.tags,
                run.info.status,
                deleted=run.info.lifecycle_stage != "active",
                newest={point.key: (point.step, point.timestamp) for point in run.data.to_proto().metrics},
            )
            for run in found
        ]


def position_of(record: Record) -> str:
    """Names the journal's last event, and with it all before."""
    events = record.state.applied
    return f"{len(record.header.launches)}/{len(events)}/{events[-1].time if events else 0}"


def _belong_to_another(parent: Run, record: Record) -> bool:
    """Whether this folder is a copy that has parted from the one whose runs these are."""
    launches, count, time = parent.tags.get(POSITION, "0/0/0").split("/")
    events = record.state.applied
    if int(count) and (int(count) > len(events) or str(events[int(count) - 1].time) != time):
        return True  # the runs have what this journal lacks
    launches = launches if int(launches) else parent.tags.get("tune.synced", "/0").split("/")[1]
    home = SweepFolder(Path(parent.tags.get("folder", "")))
    if len(record.header.launches) <= int(launches) or not home.path.is_absolute():
        return False
    with contextlib.suppress(InputError, OSError):  # a folder that was moved is no longer there
        return read_header(home).id == record.header.id and not home.path.samefile(record.folder.path)
    return False


def role_of(trial: TrialState) -> str:
    return run_role(trial.number, trial.trainings[0].version)


def name_of(role: str) -> str:
    """What a message calls a run."""
    return "the sweep's run" if role == PARENT else f"trial {role.partition('.')[0]}"


def milliseconds(time: float) -> int:
    return round(time * 1000)
