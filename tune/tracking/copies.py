"""Finds the copies of a sweep's checkpoints in an MLflow store on this machine's disk."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tune.storage.record import Record
from tune.system.environment import environment
from tune.system.mlflow_settings import NO_TELEMETRY, sqlite_file


def artifact_folders(record: Record, warn: Callable[[str], None]) -> dict[int, Path]:
    """By trial number. A copied folder has none, while its runs are still those of the original."""
    file, runs = sqlite_file(record.header.launches[-1].mlflow_uri or ""), record.mlflow_runs()
    if not (file and file.exists() and "run_id" in runs):
        return {}
    with environment(NO_TELEMETRY):
        from mlflow import MlflowClient
        from mlflow.entities import ViewType

        ours = f"tags.`tune.sweep` = '{record.tracking_id}'"
        try:
            client = MlflowClient(record.header.launches[-1].mlflow_uri)
            found = client.search_runs([runs["experiment_id"]], ours, ViewType.ALL, max_results=50_000)
        except Exception as error:  # MLflow's, SQLAlchemy's or Alembic's
            warn(f"The copies in {file} stay, since MLflow cannot open it: {error}")
            return {}
    homes = [Path(run.data.tags["folder"]) for run in found if "folder" in run.data.tags]
    if any(home.is_dir() and not home.samefile(record.folder.path) for home in homes):
        return {}
    places = {run.info.run_id: urlsplit(run.info.artifact_uri) for run in found}
    local = {
        run: Path(url2pathname(place.path)) for run, place in places.items() if place.scheme in ("", "file")
    }
    return {int(number): local[run] for number, run in runs["trials"].items() if run in local}
