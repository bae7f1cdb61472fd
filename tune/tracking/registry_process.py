"""The process that exports the chosen checkpoint, logs it as an MLflow model and registers it.

It runs the user's code, which may print, hang or crash, so it is not the driver. `registry` starts it.
"""

import json
import os
import sys
import threading
import traceback
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from tune.analysis.choice import Checkpoint, chosen_checkpoint
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.scoring.objective import RunningScore
from tune.storage.layout import TrialFolder
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.tracking.failures import explain
from tune.tracking.store import ensure_model
from tune.tracking.uploads import seconds_to_store
from tune.worker.forward_pass import Call, capture
from tune.worker.torch_export import export

_SOURCE = "tune.checkpoint"


def register(record: Record, uri: str, name: str) -> str:
    """Returns the model's URI. A checkpoint that is registered already is not registered again."""
    kept = chosen_checkpoint(record, Reruns(record))
    if kept is None:
        raise ValueError("there is no checkpoint. Call trial.keep(model=model) in the trainable")
    if "run_id" not in record.mlflow_runs():
        raise ValueError("the sweep is not in MLflow yet")
    mlflow.set_tracking_uri(uri)
    runs, client = record.mlflow_runs(), mlflow.MlflowClient()
    run = client.get_run(runs["run_id"]).info
    checkpoint = f"{record.header.id}/{kept.trial.number}/{kept.seed}/{kept.trial.best_epoch}"
    # A run's artifacts, and not MLflow 3's logged models, which a 2.x server does not have.
    path = f"models/{name}/trial-{kept.trial.number}-seed-{kept.seed}-epoch-{kept.trial.best_epoch}"
    # The name is safe in a query, since a space allows only letters, digits and _.- in it.
    for found in mlflow.search_model_versions(filter_string=f"name = '{name}'"):
        # Unity Catalog's search gives no tags, and its open-source server keeps none.
        if (found.run_id, found.status) == (run.run_id, "READY") and (
            str(found.source).endswith(path)
            or client.get_model_version(name, found.version).tags.get(_SOURCE) == checkpoint
        ):
            return f"models:/{name}/{found.version}"
    with TemporaryDirectory() as scratch:
        _save(record, kept, folder := Path(scratch, "model"))
        size = sum(file.stat().st_size for file in folder.rglob("*"))
        MLFLOW_HTTP_REQUEST_TIMEOUT.set(MLFLOW_HTTP_REQUEST_TIMEOUT.get() + seconds_to_store(size))
        client.log_artifacts(run.run_id, str(folder), path)
    ensure_model(client, name)
    tags = {_SOURCE: checkpoint, "trial": str(kept.trial.number)}
    made = client.create_model_version(name, f"{run.artifact_uri.rstrip('/')}/{path}", run.run_id, tags)
    return f"models:/{name}/{made.version}"


def _save(record: Record, kept: Checkpoint, folder: Path) -> None:
    (trainable, workdir), trial = record.find_trainable(), kept.trial
    job = Job(
        Program(trainable, workdir, torchrun=record.config.torchrun),
        TrialSpec(trial.params, trial.number, seed=kept.seed),
        EpochPlan(RunningScore(trial.objective)),
        Files(TrialFolder(folder.parent), kept.path, frozen=record.frozen),
    )
    save_model(capture(job), folder)


def _end_with_the_driver() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_driver, daemon=True).start()
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        result = {"model": register(Record.as_it_stands(request["folder"]), request["uri"], request["name"])}
    except (Exception, SystemExit) as error:
        print(traceback.format_exc(), file=sys.stderr, flush=True)
        result = {"error": explain(error)}
    print(json.dumps(result), file=reply, flush=True)
    os._exit(0)


def save_model(call: Call, folder: Path) -> None:
    """Save an exported call as a pyfunc model.

    `mlflow.pytorch` is not used, because its exported models take only one tensor.
    """
    with TemporaryDirectory() as scratch:
        inputs, output, shapes = export(call, program := Path(scratch, "program.pt2"))
        outputs: dict[Any, Any] = output if isinstance(output, dict) else {None: output}
        signature = ModelSignature(
            Schema([TensorSpec(inputs[n].dtype, shapes[n], n if len(inputs) > 1 else None) for n in inputs]),
            Schema(
                [TensorSpec(a.dtype, (-1, *a.shape[1:]) if a.ndim else (), n) for n, a in outputs.items()]
            ),
        )
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"program": str(program)},
            signature=signature,
            pip_requirements=[f"{p}=={version(p).partition('+')[0]}" for p in ("mlflow", "torch", "numpy")],
        )


if __name__ == "__main__":
    main()
