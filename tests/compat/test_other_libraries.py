"""What we lean on in MLflow."""

import inspect

import pytest

from tune.compat import mlflow


def test_mlflows_functions_are_where_they_are_patched():
    library = pytest.importorskip("mlflow")
    said = []
    with mlflow.redirecting(mlflow.Attempt(say=said.append)):
        for module in (library, library.tracking.fluent):
            with module.start_run():
                module.log_metric("loss", 1)
                module.set_tag("a", "b")
    assert len(said) == 1 and library.active_run() is None
    assert inspect.ismethod(library.models.Model.log)
    assert {"key", "value"} <= inspect.signature(library.log_param).parameters.keys()
    assert "params" in inspect.signature(library.log_params).parameters
