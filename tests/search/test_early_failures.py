"""Early failures end a sweep only if they do not depend on the parameters."""

import pytest

from tests.sweeps import simulate, space_in
from tune.config import SweepConfig
from tune.search.early_failures import extremes

PARAMS = {
    "lr": {"loguniform": [1e-3, 1]},
    "batch": {"choice": [512, 64, 256, 128]},
    "model": {"choice": ["a", "b", "c"]},
}
BAD_START = [{"lr": lr, "batch": 256, "model": "a"} for lr in (0.1, 0.2, 0.3)]
REGIONS = {
    "the smallest batch": lambda params: params["batch"] == 64,
    "the very end of a range": lambda params: params["lr"] > 0.99,
    "one option": lambda params: params["model"] == "c",
    "one option, with small numbers": lambda params: params["model"] == "b" and params["batch"] == 64,
    "the middle": lambda params: 0.02 < params["lr"] < 0.05,
}


def sweep(folder, works, fails_in=1, **settings):
    def curve(params, epoch):
        return params["lr"] if epoch < fails_in or works(params) else 1 / 0

    settings = {"params": PARAMS, "first_trials": BAD_START, "trials": 30, "sampler": "random"} | settings
    return simulate(folder, curve, **settings).state


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("region", REGIONS)
def test_a_sweep_goes_on_if_some_region_works(tmp_path, region, slots):
    state = sweep(tmp_path, REGIONS[region], slots=slots)
    assert (state.status, len(state.trials)) == ("completed", 30) and REGIONS[region](state.best.params)


@pytest.mark.parametrize("slots", [1, 3])
def test_a_script_that_fails_everywhere_ends_after_the_probes(tmp_path, slots):
    state = sweep(tmp_path, lambda params: False, slots=slots)
    assert state.status == "failed" and "all failed in the same way" in state.reason
    assert sum(trial.origin == "probe" for trial in state.trials) == 7 and len(state.trials) < 10 + 3 * slots


@pytest.mark.parametrize("works", [False, True])
def test_probes_are_not_held_at_a_rung_before_the_epoch_that_fails(tmp_path, works):
    state = sweep(tmp_path, lambda p: works and p["lr"] < 0.0011, 2, resumable=True, trials=90, epochs=9)
    assert (state.status, len(state.trials) < 90) == (("completed", False) if works else ("failed", True))


def test_a_trial_that_gives_no_score_ends_the_sweep_only_if_no_other_region_does(tmp_path):
    settings = {"params": PARAMS, "first_trials": BAD_START[:1], "trials": 30, "sampler": "random"}
    assert simulate(tmp_path, lambda p, _: 1 if p["batch"] == 64 else None, **settings).state.best
    for curve, trials in ((lambda *_: None, 8), (lambda *_: {"scor": 1}, 1)):
        state = simulate(tmp_path, curve, **settings).state
        assert (state.status, len(state.trials)) == ("failed", trials) and "with no score" in state.reason


def test_probes_take_each_branch_at_both_ends_and_keep_to_the_rules():
    optimizer = {"choice": [{"type": "SGD", "momentum": {"uniform": [0.5, 0.9]}}, {"type": "Adam"}]}
    space = space_in("unused", params={"optimizer": optimizer, "n": {"int": [1, 9]}})
    found = [(p["optimizer"].get("momentum"), p["n"]) for p in extremes(SweepConfig.from_data(space))]
    assert found == [(0.5, 1), (None, 1), (0.9, 9), (None, 9), (0.7, 5)]
    assert all(p["n"] < 9 for p in extremes(SweepConfig.from_data(space | {"require": ["n < 9"]})))
