"""The process that exports the chosen checkpoint, logs it as an MLflow model and registers it.

It runs the user's code, which may print, hang or crash, so it is not the driver. `registry` starts it.
"""

import json
import os
import sys
import threading
import traceback
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from tune.analysis.choice import Checkpoint, chosen_checkpoint
from tune.protocol import Job
from tune.scoring import RunningScore
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.system.redaction import redact
from tune.trial.capturing import Call
from tune.trial.exporting import export

_SOURCE = "tune.checkpoint"


def register(record: Record, uri: str, name: str) -> str:
    """Returns the model's URI. A checkpoint that is registered already is not registered again."""
    kept = chosen_checkpoint(record, Reruns(record))
    if kept is None:
        raise ValueError("there is no checkpoint. Call trial.keep(model=model) in the trainable")
    if "run_id" not in record.mlflow_runs():
        raise ValueError("the sweep is not in MLflow yet")
    mlflow.set_tracking_uri(uri)
    source = f"{record.header.id}/{kept.trial.number}/{kept.seed}/{kept.trial.best_epoch}"
    # The name is safe in a query, since a space allows only letters, digits and _.- in it.
    for registered in mlflow.search_model_versions(filter_string=f"name = '{name}'"):
        if registered.tags.get(_SOURCE) == source:
            return f"models:/{name}/{registered.version}"
    runs, client = record.mlflow_runs(), mlflow.MlflowClient()
    with TemporaryDirectory() as scratch:
        _save(record, kept, folder := Path(scratch, "model"))
        # Not by `log_model`, which would start the run again, and change its end time and status.
        logged = client.create_logged_model(runs["experiment_id"], "model", source_run_id=runs["run_id"])
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(runs["run_id"], [mlflow.entities.LoggedModelOutput(logged.model_id, step=0)])
    tags = {_SOURCE: source, "trial": str(kept.trial.number)}
    return f"models:/{name}/{mlflow.register_model(logged.model_uri, name, tags=tags).version}"


def _save(record: Record, kept: Checkpoint, folder: Path) -> None:
    # Here, since a checkpoint that is registered already needs no torch.
    from tune.trial.capturing import capture

    (trainable, workdir), trial = record.find_trainable(), kept.trial
    job = Job(
        trainable,
        trial.params,
        RunningScore(trial.objective),
        folder.parent,
        workdir,
        trial.number,
    )
    job = replace(job, torchrun=record.config.torchrun)
    save_model(capture(replace(job, seed=kept.seed, checkpoint=kept.path, frozen=record.frozen)), folder)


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
        result = {"error": redact(str(error).strip() or type(error).__name__).splitlines()[0][:300]}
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
