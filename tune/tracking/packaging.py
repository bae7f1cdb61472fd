"""Writes a captured call as an MLflow model's folder."""

from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from tune.trial.capturing import Call
from tune.trial.exporting import export


def save_model(call: Call, folder: Path) -> None:
    """Not by `mlflow.pytorch`, whose exported models take only one tensor."""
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
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"program": str(program)},
            signature=signature,
            pip_requirements=[f"{p}=={version(p).partition('+')[0]}" for p in ("mlflow", "torch", "numpy")],
        )
