"""`learn_from`."""

import json
import math
import shutil
from statistics import fmean

import pytest

import tune
from tests.launches import launch
from tests.simulation import SimulatedBackend
from tests.sweeps import outcomes, simulate, space_in
from tune.backends.simulated import controller_in_memory
from tune.config import SweepConfig, load_space
from tune.storage.history import summarise

CUBE = {name: {"uniform": [0, 1]} for name in "abcd"}


def bowl(centre, scale=1):
    return lambda params, epoch, seed=0: (
        -scale * (sum((params[name] - centre) ** 2 for name in "abcd") + 1 / epoch)
    )


def in_memory(curve, earlier=(), **settings):
    config = SweepConfig.from_data(space_in("unused", **{"params": CUBE, "epochs": 9} | settings))
    controller = controller_in_memory(config, earlier=[summarise(state, "id", "there") for state in earlier])
    SimulatedBackend(lambda job, epoch: curve(job.trial.params, epoch)).run_all(controller)
    controller.close()
    return controller.record.state


def distance(state, centre, start):
    return fmean(math.dist(trial.params.values(), [centre] * 4) for trial in state.trials[start:])


def test_the_best_trials_come_first_and_the_rest_guides_the_sampler():
    old = in_memory(bowl(0.2), trials=40, sampler="random")
    settings = {"trials": 12, "epochs": 4, "seed": 1}
    new, cold = (in_memory(bowl(0.2, scale=1000), earlier, **settings) for earlier in ([old], []))
    assert [trial.params for trial in new.trials[:3]] == [trial.params for trial in old.ranked[:3]]
    assert [trial.origin for trial in new.trials] == ["learnt"] * 6 + ["sampled"] * 6
    assert distance(new, 0.2, start=6) < 0.7 * distance(cold, 0.2, start=6)


def test_a_history_that_misleads_is_given_up():
    old = in_memory(bowl(0.1), trials=40, sampler="random")
    misled, cold = (in_memory(bowl(0.8), earlier, trials=36, seed=1) for earlier in ([old], []))
    assert (
        distance(misled, 0.8, start=20) < 1.25 * distance(cold, 0.8, start=20) and misled.best.score > -0.17
    )


def test_slow_starters_are_promoted_if_the_earlier_sweep_saw_them_win():
    def curve(params, epoch):
        return params["b"] + (0.3 * params["a"] * epoch if epoch > 1 else -0.4 * params["a"])

    settings = {"params": {"a": CUBE["a"], "b": CUBE["b"]}, "sampler": "random", "trials": 30}
    old = in_memory(curve, **settings | {"asha": {"factor": 2}, "trials": 60})

    def promoted(earlier):
        trials = in_memory(curve, earlier, seed=1, asha={"adaptive": False}, **settings).trials
        return fmean(trial.params["a"] for trial in trials[6:] if trial.epoch > 1)

    assert promoted([old]) > promoted([]) + 0.1


def test_the_space_may_have_changed_and_the_sweep_says_what_it_took(here, capsys):
    optimizers = [{"type": "SGD", "lr": {"loguniform": [0.01, 1]}}, {"type": "Lion", "lr": 1}]
    old_params = {
        "x": {"uniform": [0, 1]},
        "gone": {"int": [1, 9]},
        "opt": {"choice": optimizers},
        "data": "a",
        "k": 3,
    }

    def curve(params, epoch, seed):
        return params["x"] + 9 * (params["opt"]["type"] == "Lion")

    old, _ = launch(here, curve, params=old_params, sampler="qmc", trials=16, asha=False)
    optimizers[1] = {"type": "Adam"}
    new_params = old_params | {"x": {"uniform": [0, 0.5]}, "data": "b", "k": {"int": [1, 5]}}
    new_params["new"] = {"int": [1, 9]}
    del new_params["gone"]
    capsys.readouterr()
    record, _ = launch(here, curve, params=new_params, learn_from="last", trials=12, epochs=5)
    best = max((t for t in old.state.trials if t.params["opt"]["type"] == "SGD"), key=lambda t: t.score)
    assert record.state.trials[0].params == {
        "x": 0.5,
        "opt": best.params["opt"],
        "data": "b",
        "k": 3,
        "new": 5,
    }
    out = capsys.readouterr().out
    assert "8 trials by score, its best first; 8 more do not fit this space; nothing about new" in out
    assert "Of the settings copied from there, trial 0 did best here, in place 1." in out
    assert len(record.state.trials) == 12 and record.state.best.score == 0.5


@pytest.mark.parametrize(
    ("centre", "said"), [(0.2, "new trials well (correlation"), (0.9, "), and had no say in the end")]
)
def test_next_yaml_learns_and_the_ending_says_whether_that_helped(here, capsys, centre, said):
    old, _ = launch(here, bowl(0.2), params=CUBE, trials=24, sampler="qmc")
    learn_from = load_space(old.folder.next_space).learn_from
    assert learn_from == [str(old.folder.path)] and not load_space(old.folder.best_space).learn_from
    record, _ = launch(here, bowl(centre), params=CUBE, trials=20, learn_from=learn_from, seed=1)
    assert said in capsys.readouterr().out and said in record.folder.report.read_text()


def test_a_resume_needs_no_old_folder_and_changes_nothing(tmp_path):
    old = simulate(tmp_path / "old", bowl(0.3), params=CUBE, trials=12, resumable=True).folder.path
    settings = {"params": CUBE, "trials": 14, "epochs": 9, "resumable": True, "learn_from": [str(old)]}
    whole = simulate(tmp_path / "whole", bowl(0.4), **settings)
    simulate(tmp_path / "parts", bowl(0.4), crash_after=20, **settings)
    shutil.rmtree(old)
    for events in (45, 70):
        assert simulate(
            tmp_path / "parts", bowl(0.4), resume="last", crash_after=events, **settings
        ).state.unfinished
    assert outcomes(simulate(tmp_path / "parts", bowl(0.4), resume="last", **settings)) == outcomes(whole)
    assert len(json.loads(whole.folder.history.read_text())["sweeps"][0]["trials"]) == 12


def test_a_missing_folder_is_an_error_and_last_may_be_nothing(here, capsys):
    with pytest.raises(tune.InputError, match=r"learn_from: .*nowhere is not a sweep's folder"):
        simulate(here, None, learn_from=["nowhere"])
    assert not [*here.glob("*/*/sweep.json")]
    record, _ = launch(here, bowl(0.5), params=CUBE, learn_from="last")
    assert (
        "Learns   nothing, since there is no earlier sweep" in capsys.readouterr().out and record.state.best
    )


@pytest.mark.parametrize("settings", [{"repeats": 2}, {"objectives": {"score": "max", "a": "min"}}], ids=str)
def test_it_goes_with_the_other_questions(here, settings):
    def curve(params, epoch, seed):
        return {"score": bowl(0.3)(params, epoch) + seed, "a": params["a"], "b": params["b"]}

    settings = settings | {
        "params": CUBE,
        "trials": 12,
        "constraints": {"b": {"max": 0.6}},
        "resumable": True,
    }
    old, _ = launch(here, curve, **settings)
    record, _ = launch(here, curve, learn_from="last", require=["c < 0.9"], **settings)
    assert record.state.best.score >= old.state.best.score or old.state.best.params["c"] >= 0.9
    assert all(trial.params["c"] < 0.9 for trial in record.state.trials) and record.folder.report.exists()
