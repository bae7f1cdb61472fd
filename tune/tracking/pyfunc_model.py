"""The MLflow pyfunc model that runs an exported program.

This file is copied into each logged model, so it imports nothing from this package.
"""

from typing import Any

import numpy as np
import torch
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class ExportedProgram(PythonModel):
    """Runs a `torch.export` program on NumPy inputs."""

    def load_context(self, context: Any) -> None:
        program = torch.export.load(context.artifacts["program"])
        self._names, self._module = list(program.example_inputs[0][0]), program.module()

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        # Named inputs come as a dict. MLflow warns of any annotation that says so, and of none.
        arrays = model_input if isinstance(model_input, dict) else {self._names[0]: model_input}
        with torch.no_grad():
            output = self._module({name: torch.tensor(arrays[name]) for name in self._names})
        return output.numpy() if torch.is_tensor(output) else {k: v.numpy() for k, v in output.items()}


set_model(ExportedProgram())
