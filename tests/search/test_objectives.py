"""Several objectives."""

import csv
import math
import random

import pytest

import tune
from tests.launches import launch
from tests.sweeps import saved_by, simulate
from tune.config import load_space

TWO = {"objectives": {"acc": "max", "size": "min"}, "metric": "acc"}
MODELS = {"width": {"logint": [2, 256]}, "lr": {"uniform": [0, 1]}}


def curve(params, epoch, seed=0):
    """A wider model is better in every epoch, and a poor rate spoils any."""
    quality = (1 - params["width"] ** -0.5) * (1 - (params["lr"] - 0.6) ** 2)
    return {"acc": quality * (1 - 0.5 / epoch), "size": params["width"], "loss": 1 / epoch}


def unbeaten(summary):
    scores = {
        t["number"]: (-t["scores"]["acc"], t["scores"]["size"]) for t in summary["trials"] if t["score"]
    }
    return {
        number
        for number, own in scores.items()
        if not any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in scores.values())
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("promote", [True, False])
def test_the_front_is_trained_to_the_end_and_keeps_its_checkpoints(tmp_path, seed, promote):
    record = simulate(
        tmp_path, curve, params=MODELS, trials=36, epochs=9, seed=seed, slots=1 + seed, resumable=True,
        asha={"promote": promote}, checkpoints={"keep": 1, "front": 24}, **TWO,
    )  # fmt: skip
    summary = record.summary()
    front = [summary["trials"][number] for number in summary["front"]]
    assert {*summary["front"]} == unbeaten(summary) and front[0] == summary["best"] and len(front) >= 5
    assert {trial["status"] for trial in front} == {"completed"}
    assert {saved_by(path) for path in tmp_path.rglob("*.pt")} == {f"{t['number']}/9" for t in front}
    assert front[-1]["params"]["width"] == min(trial["params"]["width"] for trial in summary["trials"])
    assert sum(trial["epochs"] for trial in summary["trials"]) < (0.75 if promote else 0.9) * 36 * 9


def test_of_a_front_past_the_bound_an_even_spread_is_kept(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: {"acc": p["x"] + epoch / 1000, "size": p["x"]}, sampler="random",
        params={"x": {"int": [0, 39]}}, trials=40, epochs=9, resumable=True,
        checkpoints={"keep": 1, "front": 5}, **TWO,
    )  # fmt: skip
    kept = [trial for trial in record.summary()["trials"] if trial["checkpoint"]]
    assert len(record.state.front) == 40 and {trial["status"] for trial in kept} == {"completed"}
    sizes = sorted(trial["params"]["x"] for trial in kept)
    assert len(sizes) == 5 and (sizes[0], sizes[-1]) == (0, 39) and sizes[1] < 20 < sizes[3]
    assert sum(trial.status == "completed" for trial in record.state.trials) < 20


def test_a_tie_on_the_first_objective_goes_to_the_next(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: {"size": p["x"] // 2, "acc": p["x"] - abs(epoch - 2)}, asha=False,
        objectives={"size": "min", "acc": "max"}, metric="size", mode="min", params={"x": {"int": [0, 3]}},
        sampler="grid",
    )  # fmt: skip
    assert [(trial.number, trial.best_epoch) for trial in record.state.front] == [(1, 2), (3, 2)]


def test_an_objective_that_is_not_finite_has_diverged(tmp_path):
    record = simulate(tmp_path, lambda p, e: {"acc": 1, "size": math.nan if p["x"] > 0.5 else 1}, **TWO)
    assert {trial.error for trial in record.state.trials} == {None, "size is nan in epoch 1"}


@pytest.mark.parametrize(
    "sampler", ["auto", "tpe", {"type": "optuna.samplers.NSGAIISampler", "population_size": 6}], ids=str
)
def test_a_sampler_searches_along_the_whole_front(tmp_path, sampler):
    def trade(params, epoch):
        return {"acc": params["x"] - 4 * abs(params["y"] - 0.8), "size": params["x"]}

    plane, trials = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}, 50
    record = simulate(tmp_path, trade, params=plane, epochs=1, trials=trials, sampler=sampler, **TWO)
    late = [trial.params for trial in record.state.trials[trials // 2 :]]
    assert sorted(abs(params["y"] - 0.8) for params in late)[len(late) // 2] < 0.15  # at random, 0.3
    assert min(params["x"] for params in late) < 0.3 < 0.6 < max(params["x"] for params in late)


def test_every_view_shows_the_front_and_the_reruns_go_by_it(here, capsys):
    record, jobs = launch(
        here, curve, params=MODELS, trials=14, epochs=9, confirm=True, audit=True, resumable=True, **TWO
    )
    result, out, report = (
        tune.load(record.folder.path),
        capsys.readouterr().out,
        record.folder.report.read_text(),
    )
    listed = out.partition("that no other beats:\n")[2].splitlines()[1 : len(result.front) + 1]
    assert [int(line.split()[0]) for line in listed] == result.front == record.summary()["front"]
    assert f"trials {', '.join(map(str, result.front))}." in report and "acc against size" in report
    frame = result.dataframe()
    assert (
        sorted(result.front) == [*frame[frame.front].index] == [t.number for t in result.study().best_trials]
    )
    rows = [*csv.DictReader(record.folder.table.read_text().splitlines())]
    assert [int(row["trial"]) for row in rows if row["front"] == "True"] == result.front
    assert result.best.scores == {"acc": result.best.score, "size": result.best.params["width"]}
    assert [*dict.fromkeys(job.trial.number for job in jobs if job.trial.seed)] == result.front[:3]
    assert "would be on the front" in out
    # What does little for accuracy may be what the size depends on, so the ranges stay.
    following = load_space(record.folder.next_space)
    assert following.objectives == TWO["objectives"] and following.params.axes == record.config.params.axes
    assert load_space(record.folder.best_space).objectives == TWO["objectives"]


def test_with_one_objective_the_front_is_the_winner_and_its_ties(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: min(p["x"], 2), params={"x": {"int": [0, 3]}}, sampler="grid"
    )
    assert record.summary()["front"] == [2, 3]


def test_every_metric_is_a_column_at_the_scored_epoch(here):
    def values(params, epoch, seed):
        noise = random.Random(params["x"]).random()
        early = {"early": 1.0} if epoch == 1 else {}
        return {"score": -abs(epoch - 2) - params["x"], "val/loss": epoch + noise, "=1+1": 0.0} | early

    record, _ = launch(here, values, asha=False)
    frame = tune.load(record.folder.path).dataframe()
    rows = {int(row["trial"]): row for row in csv.DictReader(record.folder.table.read_text().splitlines())}
    for trial in record.state.trials:
        expected, row = values(trial.params, 2, 0)["val/loss"], rows[trial.number]
        assert frame["val/loss"][trial.number] == float(row["val/loss"]) == expected
        assert float(row["metrics.score"]) == frame["metrics.score"][trial.number] == trial.score
        assert (row["early"], row["'=1+1"]) == ("", "0.0") and frame["early"].isna().all()
