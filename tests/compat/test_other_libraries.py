"""What we lean on in MLflow and NumPy."""

import inspect

import numpy as np
import pytest

from tune.compat import mlflow, numpy


def test_mlflows_functions_are_where_they_are_patched():
    library = pytest.importorskip("mlflow")
    said = []
    with mlflow.redirecting(None, said.append):
        for module in (library, library.tracking.fluent):
            with module.start_run():
                module.log_metric("loss", 1)
                module.set_tag("a", "b")
    assert len(said) == 1 and library.active_run() is None
    assert inspect.ismethod(library.models.Model.log)
    assert {"key", "value"} <= inspect.signature(library.log_param).parameters.keys()
    assert "params" in inspect.signature(library.log_params).parameters


def test_numpys_seed_can_be_replaced():
    with numpy.replacing_seed(abs):
        assert np.random.seed(-1) == 1
