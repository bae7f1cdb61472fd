"""ASHA's checks on its own early stopping."""

import random
from statistics import median

import pytest

from tests.launches import launch
from tests.sweeps import outcomes, simulate
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.config import SweepConfig
from tune.search.early_results import early_results

SPACE = {"trainable": "formula", "metric": "score", "trials": 40, "epochs": 9}
SQUARE = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}


def misleading(params, epoch, seed=0):
    """As under a decaying rate: a large x is behind until late, and ends best."""
    return epoch / 3 + params["x"] * (0.5 if epoch > 6 else -0.3) - (params["y"] - 0.5) ** 2 / 10


def predictive(params, epoch, seed=0):
    return params["x"] + params["y"] + epoch / 100


def searched(curve, mode="max", slots=1, resumable=True, **settings):
    sign = 1 if mode == "max" else -1
    controller = controller_in_memory(
        SweepConfig.from_data(SPACE | {"params": SQUARE, "mode": mode} | settings)
    )
    backend = SimulatedBackend(lambda job, epoch: sign * curve(job.trial.params, epoch), slots, resumable)
    backend.run_all(controller)
    controller.close()
    return controller.record.state


@pytest.mark.parametrize(("mode", "resumable"), [("max", True), ("min", True), ("max", False)])
def test_the_slow_starter_wins_that_plain_asha_stops(mode, resumable):
    def winners(adaptive):
        settings = {"asha": {"adaptive": adaptive}, "sampler": "random"}
        states = [searched(misleading, mode, 2, resumable, seed=seed, **settings) for seed in range(5)]
        return median(state.best.params["x"] for state in states)

    assert winners(True) > 0.9 and winners(False) < 0.7


def test_the_sampler_follows_the_final_scores_once_early_ones_have_misled():
    late = [trial.params["x"] for seed in range(3) for trial in searched(misleading, seed=seed).trials[25:]]
    assert median(late) > 0.6


def test_where_early_results_predict_well_the_checks_cost_little():
    checked, plain = (
        searched(predictive, trials=90, sampler="random", asha={"adaptive": a}) for a in (True, False)
    )
    assert early_results(checked).verdict == "predicted" and checked.best.number == plain.best.number
    assert 0 < checked.epochs_of_checks < 0.1 * checked.epochs_trained and not plain.epochs_of_checks


@pytest.mark.parametrize("resumable", [True, False])
def test_each_option_of_a_choice_is_trained_to_the_end_once(resumable):
    def curve(params, epoch):
        return params["x"] + (params["model"] == "large") * (5 if epoch == 9 else -5)

    params = {"x": {"uniform": [0, 1]}, "model": {"choice": ["small", "medium", "large"]}}
    for seed in range(4):
        state = searched(curve, resumable=resumable, params=params, trials=24, seed=seed, sampler="qmc")
        assert state.best.params["model"] == "large"


@pytest.mark.parametrize(
    ("curve", "trials", "said"),
    [
        (misleading, 30, "Early results misled, so stopping was eased"),
        (predictive, 60, "Early results predicted well"),
        (predictive, 5, "Too few trials finished to tell whether early results predict well."),
    ],
)
def test_the_ending_and_the_report_say_what_was_found(here, capsys, curve, trials, said):
    record, _ = launch(here, curve, params=SQUARE, trials=trials, epochs=9, sampler="qmc", resumable=True)
    assert said in capsys.readouterr().out and said in record.folder.report.read_text()


def test_a_resume_at_any_point_makes_the_same_checks(tmp_path):
    settings = {"params": SQUARE, "trials": 16, "epochs": 9, "resumable": True, "sampler": "gp"}
    whole = simulate(tmp_path / "whole", misleading, **settings)
    assert whole.state.epochs_of_checks
    for events in sorted(random.Random(0).sample(range(5, len(whole.state.applied)), 8)):
        simulate(tmp_path / "parts", misleading, resume="last", crash_after=events, **settings)
    assert outcomes(simulate(tmp_path / "parts", misleading, resume="last", **settings)) == outcomes(whole)


def test_a_noisy_curve_gets_a_score_suggested(here, capsys):
    def curve(params, epoch, seed):
        return epoch / 20 + random.Random(f"{params}/{epoch}").gauss(0, 0.2)

    launch(here, curve, epochs=20, trials=6, asha=False)
    assert "The best epoch is largely luck" in (ending := capsys.readouterr().out)
    assert "write score: {mean_of_last: 4}" in ending
    launch(here, curve, epochs=20, trials=6, asha=False, score={"mean_of_last": 4})
    assert "luck" not in capsys.readouterr().out
