"""Tied trials have one order, wherever they are listed."""

import csv
import random
import re

import pytest
from mlflow import MlflowClient

import tune
from tests.launches import launch
from tests.sweeps import simulate
from tune.cli.arguments import Args
from tune.report import report
from tune.storage.explanations import why_stopped
from tune.tracking import leaderboard
from tune.tracking.mirror import Mirror
from tune.tracking.store import Store

# The winner is alone. Behind it, the earlier best epoch goes first, and then the lower number.
CURVES = [[1, 1, 2], [1, 2, 2], [1, 1, 3], [1, 2, 1], [1, 1, 2], [0, 0, 0]]
ORDER = [2, 1, 3, 0, 4, 5]
SWEEP = {"params": {"i": {"choice": [*range(6)]}}, "sampler": "grid", "trials": 6, "metric": "acc"}


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_ties_have_one_order(here, store, capsys, mode, sign):
    settings = SWEEP | {"mode": mode, "checkpoints": {"keep": 2}, "asha": {"adaptive": False}}
    record, _ = launch(here, lambda p, epoch, seed: sign * CURVES[p["i"]][epoch - 1], **settings)
    capsys.readouterr()
    assert report(Args([f"sweep={record.folder.path}"])) == 0
    result = tune.load(record.folder.path)
    Mirror(Store(store, "test"), record).sync()
    client = MlflowClient(store)
    runs = client.search_runs(["1"], "tags.trial LIKE '%'", order_by=[f"tags.`{leaderboard.ORDER}`"])
    listed = {
        "terminal": re.findall(r"(\d) +(?:completed|stopped) +\d/3", capsys.readouterr().out),
        "report": re.findall(r'<tr data-trial="(\d)"', record.folder.report.read_text()),
        "table": [row["trial"] for row in csv.DictReader(record.folder.table.open())],
        "result": [trial.number for trial in result.leaderboard],
        "notebook": re.findall(r"<tr><td></td><td>(\d)", result._repr_html_()),
        "mlflow": [run.data.tags["trial"] for run in runs],
    }
    assert {name: [*map(int, numbers)] for name, numbers in listed.items()} == dict.fromkeys(listed, ORDER)
    assert [bool(trial.checkpoint) for trial in result.leaderboard] == [True] * 2 + [False] * 4
    files = [{file.path for file in client.list_artifacts(run.info.run_id)} for run in runs]
    assert ["best.pt" in names for names in files] == [True] * 2 + [False] * 4
    sentence, last = why_stopped(record.state.trials[5]), runs[-1]
    assert last.data.tags["stopped"] == sentence
    client.download_artifacts(last.info.run_id, "log.txt", str(here))
    assert sentence in (here / "log.txt").read_text()


def test_optuna_and_the_front_take_the_same_one_of_two_tied_winners(tmp_path):
    def curve(params, epoch):
        return {"acc": CURVES[params["i"]][epoch - 1], "size": 1}

    result = tune.load(simulate(tmp_path, curve, **SWEEP | {"trials": 2}).folder.path)
    assert result.best.number == result.study().best_trial.number == 1
    two = {
        "trials": 2,
        "asha": False,
        "objectives": {"acc": "max", "size": "min"},
        "checkpoints": {"front": 1},
    }
    assert simulate(tmp_path, curve, **SWEEP | two).state.kept_front == {1}


@pytest.mark.parametrize(
    "settings",
    [{"mode": "min"}, {"score": "last"}, {"repeats": 2}, {"objectives": {"acc": "max", "size": "min"}}],
)
def test_mlflows_key_sorts_as_the_leaderboard_at_every_moment(tmp_path, settings):
    luck = random.Random(0)

    def curve(params, epoch):
        return {"acc": luck.choice([-1.5, -0.0, 0, 2, 1e300, 1e999]), "size": luck.randrange(3)}

    def listener(record, event):
        state = record.state
        keys = {t.number: leaderboard.order_of(t, t in state.front) for t in state.trials}
        assert len({*keys.values()}) == len(keys)
        assert sorted(keys, key=keys.get) == [trial.number for trial in state.leaderboard]

    settings = {"metric": "acc", "trials": 16, "sampler": "random"} | settings
    assert simulate(tmp_path, curve, listener=listener, resumable=True, slots=2, **settings).state.best
