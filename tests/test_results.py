import math
import subprocess
import sys

import pytest

import tune
from tests.sweeps import saved_by, simulate

PARAMS = {
    "x": {"loguniform": [0.01, 1]},
    "net": {"choice": [{"type": "a", "sizes": {"choice": [[1], [2]]}}, None]},
}


def curve(params, epoch):
    return {"score": math.nan if params["x"] > 0.5 else params["x"] - abs(epoch - 2), "hit@3": epoch}


@pytest.mark.parametrize("mode", ["min", "max"])
def test_every_view_of_a_result_agrees(tmp_path, mode):
    result = tune.load(simulate(tmp_path, curve, params=PARAMS, trials=14, mode=mode).folder.path)
    best, table, study = result.best, result.dataframe(), result.study()
    assert best.number == getattr(table["score"], f"idx{mode}")() == study.best_trial.number
    assert table.loc[best.number, "params.x"] == best.params["x"] == study.best_params["x"]
    assert result.curves().loc[(best.number, best.best_epoch), "score"] == best.score == study.best_value
    assert best.curves["hit@3"] == {epoch: epoch for epoch in range(1, best.epochs + 1)}
    assert best.checkpoints == {"best": best.checkpoint}
    assert saved_by(best.checkpoint) == f"{best.number}/{best.best_epoch}"
    assert sum(trial.checkpoint is not None for trial in result.trials) == 3


def test_a_killed_sweep_loads_as_interrupted_with_its_checkpoint(tmp_path):
    result = tune.load(simulate(tmp_path, lambda p, epoch: epoch, crash_after=6).folder.path)
    assert (result.status, result.best.status, result.best.epochs) == ("interrupted", "interrupted", 2)
    assert saved_by(result.best.checkpoint) == "0/2"


def test_loading_needs_no_ray_torch_or_mlflow(tmp_path):
    folder = simulate(tmp_path, curve, params=PARAMS).folder.path
    code = f"import sys, tune; tune.load({str(folder)!r})\n"
    code += "print({'ray', 'torch', 'mlflow'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
