"""What we lean on in MLflow, Accelerate, W&B, Matplotlib and NumPy."""

import inspect
import os

import numpy as np
import pytest

from tune.trial.compat import accelerate, matplotlib, mlflow, numpy, wandb


def test_mlflows_store_and_experiment_are_put_back(store, monkeypatch):
    library = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")  # so that what MLflow sets is undone
    fluent = library.tracking.fluent
    before, restore = (library.get_tracking_uri(), fluent._active_experiment_id), mlflow.save_state()
    library.set_tracking_uri(store)
    assert library.set_experiment("mine").experiment_id == fluent._active_experiment_id
    restore()
    assert (library.get_tracking_uri(), fluent._active_experiment_id) == before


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


def test_a_second_accelerator_may_have_another_precision(monkeypatch):
    library = pytest.importorskip("accelerate")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    for state in ("Partial", "Accelerator", "Gradient"):  # as in a process that has made none yet
        monkeypatch.setattr(getattr(library.state, f"{state}State"), "_shared_state", {})
    restore = accelerate.save_state()
    for precision in ("bf16", "no"):
        assert library.Accelerator(cpu=True, mixed_precision=precision).mixed_precision == precision
        restore()


def test_an_open_wandb_run_is_ended():
    library = pytest.importorskip("wandb")
    restore = wandb.save_state()
    library.init(mode="disabled")
    assert library.run is not None
    restore()
    assert library.run is None


def test_matplotlibs_settings_and_figures_are_put_back():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    before, restore = (pyplot.rcParams["font.size"], pyplot.get_fignums()), matplotlib.save_state()
    pyplot.rcParams["font.size"] += 1
    pyplot.figure()
    restore()
    assert (pyplot.rcParams["font.size"], pyplot.get_fignums()) == before


def test_numpys_seed_can_be_replaced():
    with numpy.replacing_seed(abs):
        assert np.random.seed(-1) == 1
