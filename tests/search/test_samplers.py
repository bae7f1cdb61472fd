"""One contract for every sampler."""

import math
from collections import Counter
from statistics import median

import pytest

from tests.simulation import SimulatedBackend
from tests.sweeps import outcomes, simulate, space_in
from tune.backends.simulated import controller_in_memory
from tune.config import SweepConfig

SAMPLERS = ["auto", "tpe", "random", "qmc", "gp", "cmaes", "grid"]
LEARNING = [{"type": "auto"}, {"type": "tpe"}, {"type": "cmaes"}, {"type": "gp"}]
CONDITIONAL = {
    "layers": {"int": [1, 3]},
    "dropout": {"uniform": [0, 0.5], "step": 0.1},
    "optimizer": {
        "choice": [
            {"type": "SGD", "lr": {"uniform": [0.5, 1], "step": 0.25}, "momentum": 0.9},
            {"type": "AdamW", "lr": {"choice": [0.001, 0.01]}},
        ]
    },
}


def conditional_curve(params, epoch):
    return params["layers"] + params["dropout"] * epoch - params["optimizer"]["lr"]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_trials_are_in_the_space_all_different_and_set_by_the_seed(tmp_path, sampler):
    def run(**settings):
        return simulate(
            tmp_path, conditional_curve, params=CONDITIONAL, sampler=sampler, trials=14, **settings
        )

    whole = run()
    drawn = [trial.params for trial in whole.state.trials]
    assert len(set(map(repr, drawn))) == 14
    for params in drawn:
        assert type(params["layers"]) is int and params["dropout"] in (0, 0.1, 0.2, 0.3, 0.4, 0.5)
        rates = {"SGD": (0.5, 0.75, 1), "AdamW": (0.001, 0.01)}[params["optimizer"]["type"]]
        assert params["optimizer"]["lr"] in rates
        assert ("momentum" in params["optimizer"]) == (params["optimizer"]["type"] == "SGD")
    assert outcomes(run()) == outcomes(whole)
    assert (outcomes(run(seed=1)) == outcomes(whole)) == (sampler == "grid")


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_resume_does_not_change_what_is_drawn(tmp_path, sampler, whole):
    step = {"step": 0.25} if sampler == "grid" else {}
    params = {name: {"uniform": [0, 1], **step} for name in "xy"}

    def run(folder, **settings):
        def curve(p, epoch):
            return math.nan if p["y"] > 0.9 else p["x"] * epoch - p["y"]

        settings |= {"params": params, "sampler": sampler, "trials": 18, "resumable": whole}
        return simulate(tmp_path / folder, curve, **settings)

    for events in (30, 75, 85):
        assert run("parts", crash_after=events, resume="last").state.status == "interrupted"
    assert outcomes(run("parts", resume="last")) == outcomes(run("whole"))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", LEARNING)
@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_the_search_closes_in_and_avoids_what_diverges(tmp_path, sampler, mode, sign):
    def curve(params, epoch):
        # The region that diverges looks best at first.
        if params["x"] > 0.6:
            return sign if epoch == 1 else math.nan
        return -sign * abs(params["x"] - 0.2)

    params, trials = (
        {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}},
        20 if sampler["type"] == "gp" else 50,
    )
    record = simulate(tmp_path, curve, params=params, sampler=sampler, mode=mode, trials=trials)
    late = record.state.trials[trials // 2 :]
    # Random draws would give 0.4 and 0.3.
    assert sum(trial.status == "diverged" for trial in late) / len(late) <= 0.2
    assert median(abs(trial.params["x"] - 0.2) for trial in late) < 0.15


def test_qmc_spreads_evenly_over_ranges_and_choices(tmp_path):
    params = {"x": {"uniform": [0, 1]}, "kind": {"choice": ["a", "b"]}}
    trials = simulate(
        tmp_path, lambda p, e: 0, params=params, sampler="qmc", trials=16, epochs=1
    ).state.trials
    assert sorted(int(trial.params["x"] * 16) for trial in trials) == list(range(16))
    assert Counter(trial.params["kind"] for trial in trials) == {"a": 8, "b": 8}


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "grid"])
def test_a_discrete_branch_of_a_continuous_space_is_never_repeated(tmp_path, sampler):
    params = {"x": {"choice": [0, 1, {"uniform": [2, 3]}]}}
    trials = simulate(tmp_path, lambda p, e: -p["x"], params=params, sampler=sampler, trials=14).state.trials
    assert len({trial.params["x"] for trial in trials}) == 14


@pytest.mark.parametrize("asha", [True, False])
def test_first_trials_gather_around_good_defaults_and_leave_bad_ones(tmp_path, asha):
    def distance(best, prior=True):
        params = {name: {"uniform": [0, 1], "default": 0.05} for name in "xyz"} | {
            "free": {"uniform": [0, 1]}
        }
        sampler = {"type": "tpe", "n_startup_trials": 40, "prior": prior}

        def curve(p, epoch):
            return -sum(abs(p[name] - best) for name in "xyz")

        record = simulate(tmp_path, curve, params=params, sampler=sampler, trials=40, epochs=2, asha=asha)
        assert sum(abs(trial.params["free"] - 0.5) > 0.3 for trial in record.state.trials) > 9
        return median(trial.params[name] for trial in record.state.trials[1:] for name in "xyz")

    assert distance(best=0.05) < 0.25
    assert 0.4 < distance(best=0.9) == distance(best=0.05, prior=False)


BRANCHES = {
    "model": {
        "choice": [
            {"type": "Conv", "dropout": {"uniform": [0, 0.5]}},
            {"type": "MLP", "width": {"logint": [32, 256]}},
        ]
    },
    "optimizer": {
        "choice": [
            {"type": "AdamW", "lr": {"loguniform": [1e-5, 1e-1]}},
            {"type": "SGD", "lr": {"loguniform": [1e-3, 10]}},
        ]
    },
}


@pytest.mark.parametrize("sampler", ["auto", "gp", "cmaes"])
def test_the_search_reaches_inside_a_choice(sampler):
    def error(job, epoch):
        model, optimizer = job.trial.params["model"], job.trial.params["optimizer"]
        rate = abs(math.log10(optimizer["lr"] / {"AdamW": 1e-4, "SGD": 1}[optimizer["type"]]))
        return rate + (optimizer["type"] == "SGD") + 4 * abs(model.get("dropout", 0.9) - 0.4)

    def late_error(sampler, seed):
        space = space_in(
            "unused", params=BRANCHES, sampler=sampler, mode="min", epochs=1, trials=80, seed=seed
        )
        controller = controller_in_memory(SweepConfig.from_data(space))
        SimulatedBackend(error).run_all(controller)
        return median(trial.score for trial in controller.record.state.trials[50:])

    assert (
        sum(late_error(sampler, seed) for seed in (0, 1))
        < sum(late_error("random", seed) for seed in (0, 1)) / 2
    )
