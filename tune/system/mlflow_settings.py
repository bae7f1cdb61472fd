"""How this project sets MLflow up. Imports nothing heavy, so that workers and nodes can read it."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tune.system.environment import Environment, environment

T = TypeVar("T")

SQLITE = "sqlite:///"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
FILE_STORE = {"MLFLOW_ALLOW_FILE_STORE": "true"}
# Left to itself a server starts sixteen processes, and fetches a catalogue of language models.
LEAN_SERVER = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
# Pauses of 0, 2 and 4 s. MLflow's own grow to two minutes, and would sleep through a server's return.
_BACKOFF = {_RETRIES: "3", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
# Unless the answer is MLflow's own JSON, its status is only in the words of urllib3, requests or MLflow.
_STATUS = re.compile(r"too many (\d{3}) error responses|^(\d{3}) \w+ Error|failed with error code (\d{3})")
QUIET = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


def client_environment() -> dict[str, str]:
    """For a process of ours that talks to MLflow. The user's settings come first."""
    return {**_BACKOFF, **os.environ, **QUIET, **NO_TELEMETRY}


def one_try() -> Environment:
    """The settings under which a call waits briefly, and is not repeated."""
    return {_TIMEOUT: os.environ.get(_TIMEOUT, "10"), _RETRIES: "0", **QUIET}


def few_tries(uploads: bool) -> Environment:
    """For a call that a trial waits for, with its GPU idle. The user's settings come first."""
    # A server answers an upload only once it has stored the file.
    brief = {_RETRIES: "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"} | ({} if uploads else {_TIMEOUT: "10"})
    return {name: value for name, value in brief.items() if name not in os.environ}


def first_contact(call: Callable[[], T], patient: bool = False) -> T:
    """Make a first call to a store. It fails at once where nothing answers, but waits for a busy server.

    If `patient`, it also waits for one that has taken the request and is slow to answer.
    """
    try:
        with environment(one_try()):
            return call()
    except Exception as error:
        if not (is_busy(error) or (patient and timed_out(error))):
            raise
    return call()


def is_busy(error: BaseException) -> bool:
    """Whether the server answered with a status that asks for a retry."""
    return status_of(error) in (408, 429, 500, 502, 503, 504)


def timed_out(error: BaseException) -> bool:
    return "Read timed out" in str(error)


def status_of(error: Any) -> int | None:
    """The HTTP status behind one of MLflow's errors. None if no server has answered."""
    if hasattr(error, "json") and hasattr(error, "get_http_status_code"):
        return int(error.get_http_status_code())
    found = _STATUS.search(str(error))
    return found and int("".join(found.groups("")))


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None
