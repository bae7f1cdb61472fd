"""`compare`: equal shares, each option judged by itself, the verdict, and the prediction for a size."""

import json
import math
import random
from collections import Counter

import pytest
from mlflow import MlflowClient

import tune
from benchmarks import compare_rates
from tests.launches import launch
from tests.sweeps import outcomes, simulate, space_in
from tune.check.plan import draw_trial
from tune.cli.arguments import Args
from tune.config import load_space
from tune.report import report

UNIT = {"uniform": [0, 1]}
METHODS = {"opt": {"choice": [{"type": "fast", "lr": UNIT}, {"type": "slow", "lr": UNIT, "eps": UNIT}]}}
SWEEP = {"params": METHODS, "compare": "opt.type", "trials": 24, "epochs": 9, "resumable": True}
WIDTHS = {"width": {"choice": [64, 128, 256]}, "lr": {"loguniform": [1e-4, 1]}, "idle": UNIT}


def methods(params, epoch, seed=0):
    luck = random.Random(f"{params}/{seed}").gauss(0, 0.002)
    return (
        luck - (params["opt"]["lr"] - 0.4) ** 2 + (params["opt"]["type"] == "slow") * (1 if epoch > 4 else -9)
    )


def widths(params, epoch, seed=0):
    """The best rate is 1.28 / width."""
    luck = random.Random(f"{params}/{seed}").gauss(0, 0.01)
    return luck - math.log(params["lr"] * params["width"] / 1.28) ** 2 / 20 - 10 / params["width"]


@pytest.mark.parametrize("sampler", ["auto", "tpe", "qmc", "random", "cmaes"])
def test_options_get_equal_shares_and_are_judged_among_themselves(here, sampler):
    settings = {"sampler": sampler, "asha": {"adaptive": False}, "checkpoints": {"keep": 1}}
    record = simulate(here, methods, slots=2, **SWEEP | settings)
    assert Counter(trial.params["opt"]["type"] for trial in record.state.trials) == {"fast": 12, "slow": 12}
    assert record.state.best.params["opt"]["type"] == "slow"
    kept = [trial.option for trial in record.state.trials if record.checkpoints(trial)]
    assert sorted(kept) == [0, 1]


def test_the_verdict_is_everywhere_and_claims_noise_only_after_fresh_seeds(here, store, capsys):
    record, _ = launch(here, methods, mlflow={"uri": store}, **SWEEP)
    ending, summary = capsys.readouterr().out, json.loads(record.folder.summary.read_text())
    assert "slow leads fast by" in ending and "confirm=true" in ending and "the noise" not in ending
    for entry, name in zip(summary["compared"], ("fast", "slow"), strict=True):
        best = max((t for t in record.state.trials if t.params["opt"]["type"] == name), key=lambda t: t.score)
        assert (entry["option"], entry["best"], entry["score"]) == (name, best.number, best.score)
    assert summary["verdict"]["clear"] is None and load_space(record.folder.next_space).compare
    _, jobs = launch(here, methods, mlflow={"uri": store}, resume="last", confirm=True, **SWEEP)
    assert {job.trial.number for job in jobs} == {entry["best"] for entry in summary["compared"]}
    said = "which is larger than the noise of the seeds and the search"
    tags = MlflowClient(store).get_run(summary["mlflow_run_id"]).data.tags
    assert all(
        said in text
        for text in (capsys.readouterr().out, record.folder.report.read_text(), tags["mlflow.note.content"])
    )
    assert (tags["verdict.leader"], tags["verdict.clear"]) == ("slow", "true")
    assert tags["compared.fast.best"] == str(summary["compared"][0]["best"])


@pytest.mark.parametrize(
    ("score", "said"),
    [
        (
            lambda opt: opt["lr"] + 5,
            "Not yet fair to slow: its best lies at the upper bound of opt.lr (slow)",
        ),
        (
            lambda opt: math.nan if opt["eps"] > 0.4 else -abs(opt["lr"] - 0.5),
            "of its 12 trials failed or diverged",
        ),
    ],
)
def test_it_says_when_the_comparison_is_not_yet_fair(here, capsys, score, said):
    params = json.loads(
        json.dumps(METHODS).replace('"lr": {"uniform": [0, 1]}', '"lr": {"uniform": [0.1, 0.9]}')
    )

    def curve(p, epoch, seed):
        return score(p["opt"]) if p["opt"]["type"] == "slow" else 1 - abs(p["opt"]["lr"] - 0.5)

    launch(here, curve, **SWEEP | {"params": params, "sampler": "qmc" if "failed" in said else "auto"})
    assert said in capsys.readouterr().out


def test_a_search_that_was_still_improving_is_named(here, capsys):
    params = {"a": {"choice": ["x", "y"]}, "b": {"choice": [*range(6)]}}
    launch(
        here,
        lambda p, e, s: p["b"] / 6 if p["a"] == "y" else 1,
        params=params,
        compare="a",
        sampler="grid",
        trials=12,
    )
    assert "Not yet fair to y: its search was still improving." in capsys.readouterr().out


def test_a_resume_changes_nothing_and_a_small_option_gives_way(tmp_path):
    whole = simulate(tmp_path / "whole", methods, **SWEEP)
    for events in (20, 70, 110):
        simulate(tmp_path / "parts", methods, resume="last", crash_after=events, **SWEEP)
    assert outcomes(simulate(tmp_path / "parts", methods, resume="last", **SWEEP)) == outcomes(whole)
    params = {"opt": {"choice": [{"type": "fast", "lr": 0.1}, {"type": "slow", "lr": UNIT}]}}
    trials = simulate(tmp_path / "small", methods, **SWEEP | {"params": params, "trials": 6}).state.trials
    assert [trial.option for trial in trials] == [0, 1, 1, 1, 1, 1]


def test_the_length_can_be_compared_under_a_constraint(here):
    settings = {
        "epochs": {"choice": [2, 9]},
        "compare": "epochs",
        "constraints": {"x": {"max": 0.5}},
        "trials": 16,
    }
    record, _ = launch(here, lambda p, epoch, seed: {"score": p["x"] * epoch, "x": p["x"]}, **settings)
    compared = json.loads(record.folder.summary.read_text())["compared"]
    assert [(one["option"], one["trials"], record.state.trials[one["best"]].epoch) for one in compared] == [
        (2, 8, 2),
        (9, 8, 9),
    ]
    assert all(one["params"]["x"] <= 0.5 for one in compared)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"compare": "opt.lr"}, "opt.lr is not a choice that every trial makes"),
        ({"compare": "a", "params": {"a": {"choice": [1]}}}, "from 2 to 12 options"),
        ({"objectives": {"score": "max", "size": "min"}}, "compared by one metric"),
    ],
)
def test_what_cannot_be_compared_is_refused(here, settings, said):
    with pytest.raises(tune.InputError, match=said):
        load_space(space_in(here, **{"params": METHODS, "compare": "opt.type"} | settings))


def test_the_prediction_holds_the_law_and_becomes_a_space(here, capsys):
    record, _ = launch(here, widths, params=WIDTHS, compare="width", trials=48, epochs=1)
    assert "The best value at each size" in record.folder.report.read_text()
    assert report(Args([f"sweep={record.folder.path}", "extrapolate=1024"])) == 0
    said, space = capsys.readouterr().out, load_space(record.folder.extrapolated_space)
    assert "As a test, 256 predicted from the smaller sizes" in said and "do not pin down idle" in said
    low, high = space.params.to_data()["lr"]["loguniform"]
    assert space.params.fixed() == {"width": 1024} and space.compare is None and not space.warnings
    assert low < 0.00125 < high < 0.005 and space.params.defaults()["lr"] == pytest.approx(0.00125, rel=0.3)
    with pytest.raises(tune.InputError, match="write a size"):
        report(Args([f"sweep={record.folder.path}", "extrapolate=big"]))


@pytest.mark.parametrize(
    ("sizes", "curve", "said"),
    [
        ([64, 128], widths, "It takes 3 sizes"),
        ([64, 128, 256], lambda p, e, s: random.Random(str(p)).random(), "do not pin down"),
        ([64, 128, 256], lambda p, e, s: math.log(p["lr"]), "do not pin down"),
    ],
)
def test_nothing_is_predicted_without_evidence(here, capsys, sizes, curve, said):
    params = WIDTHS | {"width": {"choice": sizes}}
    record, _ = launch(here, curve, params=params, compare="width", trials=30, epochs=1, sampler="qmc")
    report(Args([f"sweep={record.folder.path}", "extrapolate=1024"]))
    assert said in capsys.readouterr().out and not record.folder.extrapolated_space.exists()


def test_the_defaults_stand_for_their_option_if_they_do_best_on_fresh_seeds(here, capsys):
    def curve(params, epoch, seed):
        own = 0.9 if params["x"] == 0.5 else 0.7 if seed else 0.95
        return (own if params["a"] == "A" else 0.8) + random.Random(f"{params}{seed}").gauss(0, 0.001)

    params = {"a": {"choice": ["A", "B"], "default": "A"}, "x": UNIT | {"default": 0.5}}
    record, _ = launch(here, curve, params=params, compare="a", trials=12, epochs=1, confirm=True)
    summary = json.loads(record.folder.summary.read_text())
    assert (summary["verdict"]["leader"], summary["compared"][0]["best"], summary["best"]["number"]) == (
        "A",
        0,
        0,
    )


def test_a_leader_whose_option_was_removed_is_still_confirmed(here):
    record, _ = launch(here, widths, params=WIDTHS, compare="width", trials=24, epochs=1)
    fewer = WIDTHS | {"width": {"choice": [64, 128]}}
    _, jobs = launch(
        here, widths, params=fewer, compare="width", trials=24, epochs=1, resume="last", confirm=True
    )
    assert record.state.best.params["width"] == 256
    assert record.state.best.number in {job.trial.number for job in jobs}


@pytest.mark.parametrize(
    ("written", "best", "is_allowed"),
    [
        ({"choice": [2, 4, 8, 16, 32]}, lambda width: (width / 4) ** 0.5, lambda value: 1024 % value == 0),
        ({"int": [8, 128], "step": 8}, lambda width: 4 * width**0.5, lambda value: value % 8 == 0),
        ({"loguniform": [0.02, 0.99]}, lambda width: width / 600, lambda value: value < 1),
        ({"loguniform": [0.5, 90], "round": 0.5}, lambda width: width / 30, lambda value: value % 0.5 == 0),
    ],
)
def test_only_such_values_are_predicted_as_the_space_allows(here, written, best, is_allowed):
    def curve(params, epoch, seed):
        return -(math.log(max(params["x"], 0.01) / best(params["width"])) ** 2)

    params = {"width": WIDTHS["width"], "x": written}
    record, _ = launch(here, curve, params=params, compare="width", trials=36, epochs=1, sampler="qmc")
    report(Args([f"sweep={record.folder.path}", "extrapolate=1024"]))
    space = load_space(record.folder.extrapolated_space)
    assert all(is_allowed(draw_trial(space, number)["x"]) for number in range(30))


@pytest.mark.slow
def test_verdicts_are_right_in_a_few_simulations():
    assert compare_rates.rates(compare_rates.slow_winner, range(8))["hit: the slow starter leads"] == 1
    assert [*compare_rates.rates(compare_rates.equal_options, range(8)).values()] <= [0.125]
