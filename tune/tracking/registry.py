"""Registers the chosen model in MLflow's model registry, by running `registry_process`.

Any failure there is only a warning, because the checkpoint is safe.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

from tune.config import SweepConfig
from tune.errors import InputError
from tune.storage.record import Record
from tune.system.mlflow_settings import client_environment
from tune.system.redaction import redact

_LONGEST_SECONDS = 1800


def check_request(record: Record, name: str, tracked: bool) -> None:
    """Check a `register_as` name that is given after the sweep."""
    SweepConfig.from_data(record.config.to_data() | {"mlflow": {"register_as": name}})
    if not tracked:
        raise InputError(
            "mlflow.register_as needs MLflow. Write, for example: mlflow.uri=sqlite:///mlflow.db"
        )
    if record.is_driven():
        raise InputError(f"mlflow.register_as: {record.folder.path} is still running. Wait for its end.")


def register(
    record: Record,
    uri: str | None,
    note: Callable[[str], None],
    warn: Callable[[str], None],
    name: str | None = None,
    hurried: Callable[[], bool] = lambda: False,
) -> str | None:
    """Register the model, and return its URI.

    Without `name`, it acts only for a completed sweep whose space has `register_as`.
    """
    if name is None and record.config.mlflow and record.state.status == "completed":
        name = record.config.mlflow.register_as
    if name is None or uri is None or hurried():
        return None
    note(f"Exporting the model, to register it as {name}.")
    request = json.dumps({"folder": str(record.folder.path), "uri": uri, "name": name})
    began = time.monotonic()
    reply, stderr = "", ""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tune.tracking.registry_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="backslashreplace",
        # The trainable is found as the workers find it.
        env=client_environment()
        | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "PYTHONHASHSEED": str(record.header.hash_seed),
        },
    ) as process:
        assert process.stdin is not None
        try:
            # Sent through a pipe, which then stays open for as long as the driver lives.
            with os.fdopen(os.dup(process.stdin.fileno()), "w") as line:
                print(request, file=line, flush=True)
                while not hurried() and time.monotonic() - began < _LONGEST_SECONDS:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        reply, stderr = process.communicate(timeout=0.2)
                        break
        finally:
            process.kill()
    with contextlib.suppress(OSError), record.folder.log.open("a") as log:
        log.write(redact(stderr))
    result = json.loads(reply or '{"error": "the export was cut off"}')
    if "error" in result:
        warn(
            f"No model was registered as {name}: {result['error'].rstrip('.')}. "
            f"The sweep and its checkpoints are as they were. See {record.folder.log}"
        )
    return result.get("model")
