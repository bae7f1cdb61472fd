"""Rules, rejections and constraints: what is never proposed, what cannot win, and what samplers learn."""

import json
import math

import pytest

from tests.launches import launch
from tests.simulation import Reject, SimulatedBackend
from tests.sweeps import saved_by, simulate, space_in
from tune.backends.simulated import controller_in_memory
from tune.config import SweepConfig
from tune.reporting.terminal import ending

SHAPES = {"width": {"int": [1, 12]}, "heads": {"choice": [2, 3, 4]}}
PLANE = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}
FAST = {"ms": {"max": 5}}
slow = pytest.mark.slow
LEARNING = [
    "auto",
    "tpe",
    "cmaes",
    pytest.param({"type": "optuna.samplers.NSGAIISampler", "population_size": 6}, id="NSGA-II"),
    pytest.param("ray.tune.search.optuna.OptunaSearch", marks=slow),
]


def in_memory(curve, **settings):
    controller = controller_in_memory(SweepConfig.from_data(space_in("unused", epochs=1, **settings)))
    SimulatedBackend(lambda job, epoch: curve(job.trial.params)).run_all(controller)
    return controller.record.state


@pytest.mark.parametrize("sampler", ["random", "qmc", "grid", *LEARNING])
def test_no_sampler_proposes_what_breaks_a_rule_and_that_costs_no_trial(sampler):
    rules = {"params": SHAPES, "require": ["width % heads == 0"], "sampler": sampler}
    state = in_memory(lambda params: params["width"] % 5, trials=20, **rules)
    allowed = [(width, heads) for width in range(1, 13) for heads in (2, 3, 4) if not width % heads]
    assert sorted((trial.params["width"], trial.params["heads"]) for trial in state.trials) == allowed
    assert len(in_memory(lambda params: 1, trials=7, **rules).trials) == 7


def test_a_search_closes_in_on_an_optimum_at_a_rules_edge():
    state = in_memory(lambda p: p["x"] + 2 * p["y"], params=PLANE, require=["x + y <= 0.4"], trials=40)
    assert all(trial.params["x"] + trial.params["y"] <= 0.4 for trial in state.trials)
    assert len(state.trials) == 40 and state.best.score > 0.74


@pytest.mark.parametrize("how", ["rejected", "infeasible"])
@pytest.mark.parametrize("sampler", LEARNING)
def test_a_sampler_learns_to_stay_away(sampler, how):
    """Three quarters of the space are of no use, and have the best scores."""

    def curve(params):
        if params["x"] > 0.25 and how == "rejected":
            raise Reject("too large")
        return {"score": (params["x"] > 0.25) - abs(params["y"] - 0.5), "ms": 20 * params["x"]}

    limit = {"constraints": FAST} if how == "infeasible" else {}
    trials = 60
    state = in_memory(curve, params=PLANE, sampler=sampler, trials=trials, **limit)
    assert {trial.status for trial in state.trials} == {"completed", how} and len(state.trials) == trials
    late = state.trials[trials // 2 :]
    assert sum(trial.status == how for trial in late) <= len(late) / 2 and state.best.params["x"] <= 0.25


def test_rejections_never_end_a_sweep_early_and_are_no_failures(here, capsys):
    def curve(params, epoch, seed):
        if params["x"] < 12 or (params["x"] == 14 and epoch == 2):
            raise Reject(f"{params['x']} is too small")
        return params["x"]

    record, _ = launch(here, curve, params={"x": {"int": [0, 14]}}, sampler="grid", trials=15)
    out, summary = capsys.readouterr().out, record.summary()
    assert [trial["status"] for trial in summary["trials"]] == [
        *["rejected"] * 12,
        *["completed"] * 2,
        "rejected",
    ]
    assert (summary["status"], summary["best"]["number"]) == ("completed", 13)
    assert (
        summary["trials"][14].items()
        >= {"score": None, "checkpoint": None, "error": "14 is too small"}.items()
    )
    assert "trial 3 rejected: 3 is too small" in out and "13 rejected." in out and "fail" not in out
    assert "No trial failed or diverged." in record.folder.report.read_text()


def test_if_all_are_rejected_the_reason_is_shown(tmp_path):
    def curve(params, epoch):
        raise Reject("no data")

    record = simulate(tmp_path, curve, trials=12)
    assert (record.state.status, len(record.state.trials)) == ("failed", 12)
    assert "  12 trials: no data" in ending(record, None)


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_only_an_epoch_that_meets_the_constraints_is_a_trials_best(tmp_path, mode, sign):
    gaps = {0: [0.2, 0.3, 0.31, 0.1], 1: [0.5, 0.3, 0.9, math.nan], 2: [0.5, 0.4, 0.05, math.nan]}
    record = simulate(
        tmp_path, lambda p, epoch: {"score": sign * (epoch + 5 * p["x"]), "gap": gaps[p["x"]][epoch - 1]},
        params={"x": {"int": [0, 2]}}, sampler="grid", trials=3, epochs=4, asha=False, mode=mode,
        constraints={"gap": {"min": 0.1, "max": 0.3}},
    )  # fmt: skip
    results = [(trial.status, trial.score, trial.best_epoch) for trial in record.state.trials]
    assert results == [("completed", sign * 4, 4), ("completed", sign * 7, 2), ("infeasible", None, None)]
    assert [
        t["checkpoint"] and saved_by(record.folder.path / t["checkpoint"]) for t in record.summary()["trials"]
    ] == ["0/4", "1/2", None]


def test_under_score_last_the_last_epoch_must_meet_them(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: {"score": p["x"], "ms": epoch * p["x"]}, score="last", constraints=FAST,
        params={"x": {"int": [1, 2]}}, sampler="grid", trials=2, asha=False,
    )  # fmt: skip
    assert [trial.status for trial in record.state.trials] == ["completed", "infeasible"]


@pytest.mark.parametrize("scheduler", ["asha", "median"])
def test_early_stopping_keeps_the_feasible_trials_although_they_score_less(tmp_path, scheduler):
    record = simulate(
        tmp_path, lambda p, epoch: {"score": p["x"] + epoch, "ms": 20 * p["x"]}, constraints=FAST,
        trials=27, epochs=9, sampler="qmc", resumable=True, scheduler=scheduler,
    )  # fmt: skip
    best, trials = record.state.best, record.state.trials
    assert best.status == "completed" and best.params["x"] == max(t.params["x"] for t in trials if t.feasible)
    assert all((trial.status == "infeasible") == (trial.params["x"] > 0.25) for trial in trials)
    assert sum(trial.epoch for trial in trials if trial.status == "infeasible") < 60


def test_a_constraint_that_takes_epochs_to_meet_promotes_those_that_come_nearest(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: {"ms": p["x"], "acc": p["x"] * epoch / 9}, metric="ms", mode="min",
        constraints={"acc": {"min": 0.8}}, trials=18, epochs=9, sampler="qmc", resumable=True,
    )  # fmt: skip
    assert record.state.best.values["acc"] >= 0.8


def test_a_value_that_comes_only_in_the_last_epoch_leaves_early_stopping_to_the_score(tmp_path):
    warnings = []
    record = simulate(
        tmp_path, lambda p, epoch: {"score": p["x"] - epoch} | ({"ms": 1} if epoch == 3 else {}),
        constraints=FAST, trials=9, sampler="qmc", resumable=True, warn=warnings.append,
    )  # fmt: skip
    assert {trial.status for trial in record.state.trials} == {"completed", "stopped"}
    assert {(trial.status, trial.best_epoch) for trial in record.state.ranked} == {("completed", 3)}
    assert record.state.best.params["x"] == max(trial.params["x"] for trial in record.state.trials)
    assert len(warnings) == 1 and "An epoch that lacks ms cannot be a trial's best" in warnings[0]


def test_a_misspelt_constraint_ends_the_sweep_after_one_trial(tmp_path):
    record = simulate(
        tmp_path, lambda p, epoch: {"score": 1, "latency": 1}, constraints={"latncy": {"max": 5}}
    )
    (trial,) = record.state.trials
    assert (
        trial.error == "constraints names latncy, but the loop reported score, latency. Did you mean latency?"
    )


def test_if_nothing_is_feasible_it_says_what_came_nearest(here, capsys):
    record, _ = launch(
        here, lambda p, epoch, seed: {"score": p["x"], "ms": 5.00001 + abs(p["x"] - 2)}, constraints=FAST,
        params={"x": {"int": [0, 4]}}, sampler="grid", trials=5, confirm=True, audit=True,
    )  # fmt: skip
    said = "No trial met the constraints. Trial 2 came nearest, with ms 5.00001 (must be at most 5)."
    summary, out = json.loads(record.folder.summary.read_text()), capsys.readouterr().out
    assert (summary["status"], summary["reason"], summary["best"], summary["front"]) == (
        "failed",
        said,
        None,
        [],
    )
    assert said in out and "Resume" not in out
    assert said in record.folder.report.read_text() and said in record.folder.description.read_text()


@pytest.mark.parametrize("settings", [{"repeats": 3}, {"score": "last"}], ids=str)
def test_a_leader_that_turns_out_infeasible_makes_way_for_those_that_wait(tmp_path, settings):
    def curve(job, epoch):
        is_late = job.trial.repeat == 1 if "repeats" in settings else epoch >= 2 * job.trial.params["x"] - 6
        return {
            "score": job.trial.params["x"] + epoch,
            "ms": 9 if job.trial.params["x"] > 3 and is_late else 1,
        }

    grid = {"params": {"x": {"choice": [5, 4, 3]}}, "sampler": "grid", "epochs": 9, "constraints": FAST}
    state = simulate(tmp_path, curve, by_job=True, resumable=True, **grid, **settings).state
    assert [trial.status for trial in state.trials] == ["infeasible", "infeasible", "completed"]


def test_if_early_stopping_has_cut_all_that_might_be_feasible_it_says_so(tmp_path):
    record = simulate(
        tmp_path, lambda p, e: {"score": p["x"], "ms": e * p["x"] / 2}, score="last", constraints=FAST,
        params={"x": {"choice": [1, 3, 2]}}, sampler="grid", epochs=9, resumable=True,
        asha={"pool": 1, "factor": 4},
    )  # fmt: skip
    assert record.state.reason.startswith("No trial met the constraints to its end. Trial 2 came nearest")
    assert "1 met them when they were stopped early" in record.state.reason
