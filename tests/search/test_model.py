"""The model of the curves, and the benchmarks that replay tables through it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import check_grad
from scipy.stats import norm, rankdata

from tests.simulation import SimulatedBackend
from tests.sweeps import space_in
from tune.backends.simulated import controller_in_memory
from tune.config import SweepConfig
from tune.search.model import gaussian_process
from tune.search.model.curves import normal_scores
from tune.search.model.encoding import Encoding
from tune.search.samplers import optuna_history


def test_normal_scores_are_those_of_the_mean_ranks():
    values = np.random.default_rng(0).integers(5, size=40).astype(float)
    assert normal_scores(values) == pytest.approx(norm.ppf((rankdata(values) - 0.5) / 40))
    assert normal_scores(np.array([1, 0, np.inf, np.inf]), np.array([0, 9, 1, 1])).argsort().tolist() == [
        1,
        0,
        2,
        3,
    ]


def test_the_fit_has_the_right_gradient_and_finds_the_parameter_that_matters(monkeypatch):
    rng, minimize, errors = np.random.default_rng(0), gaussian_process.minimize, []

    def checked(loss, start, **options):
        errors.append(check_grad(lambda at: loss(at)[0], lambda at: loss(at)[1], start + 0.3, epsilon=1e-6))
        return minimize(loss, start, **options)

    monkeypatch.setattr(gaussian_process, "minimize", checked)
    trials = np.arange(60) // 2
    inputs = gaussian_process.Inputs(rng.random((30, 3))[trials], np.arange(60) % 2 * 1.0, trials)
    lengths = gaussian_process.fit(inputs, np.sin(6 * inputs.x[:, 1]) - inputs.progress, 3).lengths
    assert errors[0] < 1e-3 and lengths[1] < min(lengths[0], lengths[2]) / 2


def test_a_row_gives_parameters_that_give_the_same_features_again():
    params = {
        "a": {
            "choice": [
                {"kind": "x", "n": {"logint": [1, 50]}},
                {"kind": "y", "b": {"choice": [0, {"normal": [1, 1]}]}},
            ]
        },
        "size": {"choice": [64, 8, 16]},
        "same": {"int": [3, 3]},
        "step": {"uniform": [0, 1], "step": 0.25},
    }
    encoding, rng = (
        Encoding(SweepConfig.from_data(space_in("unused", params=params)).params),
        np.random.default_rng(0),
    )
    rows = np.array([encoding.row(encoding.params(row)) for row in encoding.random(rng, 20)])
    rows = encoding.around(rows, rng, 200)
    again = np.array([encoding.row(encoding.params(row)) for row in rows])
    assert encoding.features(again) == pytest.approx(encoding.features(rows))


def test_a_proposal_looks_at_a_bounded_part_of_a_long_sweep(monkeypatch):
    sizes = []
    for module, name in ((gaussian_process, "cholesky"), (optuna_history, "_WithHistory")):
        plain = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda first, plain=plain, **more: sizes.append(len(first)) or plain(first, **more)
        )
    controller = controller_in_memory(SweepConfig.from_data(space_in("unused", trials=260, epochs=1)))
    SimulatedBackend(lambda job, epoch: -abs(job.trial.params["x"] - 0.3)).run_all(controller)
    assert 150 <= max(sizes) <= 180 and controller.record.state.best.score > -0.001


@pytest.mark.slow
def test_the_public_benchmark_replays_a_folder_of_tables(tmp_path):
    rng, tasks = np.random.default_rng(0), {}
    (tmp_path / "source").mkdir()
    for name in ("one", "two"):
        configs = rng.random((400, 2))
        curves = ((configs - 0.3) ** 2).sum(axis=1)[:, None] + 1 / np.arange(1, 5)
        np.savez(tmp_path / "source" / name, configs=configs, curves=curves)
        tasks[name] = {
            "mode": "min",
            "params": [{"name": n, "low": 0, "high": 1, "log": False} for n in "ab"],
        }
    (tmp_path / "source/meta.json").write_text(json.dumps({"authors": "A formula", "tasks": tasks}))
    words = ["-m", "benchmarks.public_search", tmp_path, "json=true", "seeds=1", "rows=cold,warm,misled"]
    out = subprocess.check_output([sys.executable, *words], cwd=Path(__file__).parents[2], text=True)
    shares = json.loads(out.splitlines()[-1])
    assert 0 < shares["warm"] < min(shares["cold"], shares["misled"]) and "source: A formula" in out
