"""How this project sets MLflow up. Imports nothing heavy, so that workers and nodes can read it."""

import os
from pathlib import Path

SQLITE = "sqlite:///"
_CLIENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# Left to itself a server starts sixteen processes, and fetches a catalogue of language models.
LEAN_SERVER = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}


def client_environment() -> dict[str, str]:
    return {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", **os.environ, **_CLIENT}


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None
