"""Decides which MLflow store and experiment a sweep goes to, and how to browse it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tune.cluster.slurm.job import current_job
from tune.config import SweepConfig
from tune.errors import InputError
from tune.storage.header import Launch
from tune.storage.locks import has_locks
from tune.system.invocation import as_typed
from tune.system.mlflow_settings import SQLITE, sqlite_file
from tune.system.redaction import HIDDEN, redact_uri


def choose_store(
    config: SweepConfig, sweep: str, earlier: Sequence[Launch] = ()
) -> tuple[str | None, list[str]]:
    """The URI for a launch of the sweep with this id, and warnings about it.

    On a shared file system, SQLite's locks may hold only within one node. So in a Slurm job each sweep has
    a database of its own by default, which only its driver's node opens.
    """
    if current_job() is None:
        return tracking_uri(config, earlier), []
    own = Path("mlruns", f"{config.name}-{sweep[:8]}", "mlflow.db")
    uri = tracking_uri(config, earlier, default=f"{SQLITE}{own}")
    if uri is None or (file := sqlite_file(uri)) is None:
        return uri, []
    if not has_locks(next(folder for folder in file.parents if folder.is_dir())):
        later = as_typed("python -m tune.report sweep=FOLDER mlflow.uri=URI")
        return None, [
            f"MLflow is off, because SQLite needs file locks, and the file system of {file} has none. "
            f"The sweep folder has everything. To fill a store from it later: {later}"
        ]
    if file.parent.name == own.parent.name:
        return uri, []
    return uri, [
        f"On a shared file system, two jobs that write to {file} at once can damage it. "
        "A server or PostgreSQL is safe, and so is a new sweep's default."
    ]


def tracking_uri(
    config: SweepConfig, earlier: Sequence[Launch] = (), default: str = f"{SQLITE}mlflow.db"
) -> str | None:
    """The space's URI; else the one that this sweep has used; else the environment's; else the default."""
    if config.mlflow is None:
        return None
    from_environment = os.environ.get("MLFLOW_TRACKING_URI")
    used = next((launch.mlflow_uri for launch in reversed(earlier) if launch.mlflow_uri), None)
    if used and (file := sqlite_file(used)) and (HIDDEN in used or not file.parent.is_dir()):
        used = None  # the project has moved, or an earlier release took a part of the path for a password
    uri = config.mlflow.uri or used or from_environment or default
    if HIDDEN in uri:
        # Format 1 also hid a host or a database whose name was some password's value.
        pattern = ".+".join(map(re.escape, uri.split(HIDDEN)))
        if not from_environment or not re.fullmatch(pattern, from_environment):
            raise InputError(
                f"mlflow.uri: the password in {uri} is not stored with the sweep.\n"
                "  Give the whole URI in MLFLOW_TRACKING_URI or as mlflow.uri=..., or write mlflow=false"
            )
        uri = from_environment
    if uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks")):
        raise InputError(
            f"mlflow.uri: {redact_uri(uri)} is neither a server nor a database.\n"
            "  Write, for example, http://localhost:5000 or sqlite:///mlflow.db"
        )
    file = sqlite_file(uri)
    return uri if file is None else f"{SQLITE}{file.expanduser().absolute()}"


def experiment_name(config: SweepConfig, uri: str) -> str:
    """On Databricks an experiment is a path in the workspace."""
    name = (config.mlflow and config.mlflow.experiment) or config.name
    return f"/Shared/{name}" if uri.startswith("databricks") and not name.startswith("/") else name


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))
