"""Tune's, Optuna's and users' own samplers and schedulers, on the simulated backend."""

import random
import re
from pathlib import Path

import pytest

import tune
from tests.search.test_winner import BOTH_MODES, replay, statuses
from tests.sweeps import outcomes, simulate, space_in
from tune.config import load_space
from tune.errors import SweepError
from tune.storage.explanations import why_stopped

pytestmark = pytest.mark.usefixtures("here")

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
BRANCHES = {
    "x": {"uniform": [0, 1], "default": 0.5},
    "net": {"width": {"logint": [8, 64]}, "act": {"choice": ["relu", "tanh"]}},
    "optimizer": {
        "choice": [{"type": "SGD", "momentum": {"uniform": [0, 1], "step": 0.1}}, {"type": "Adam"}]
    },
}
OPTUNA, HYPEROPT = "ray.tune.search.optuna.OptunaSearch", "ray.tune.search.hyperopt.HyperOptSearch"
MEDIAN = {
    "type": "ray.tune.schedulers.MedianStoppingRule",
    "time_attr": "training_iteration",
    "grace_period": 1,
}


def curve(params, epoch):
    return -abs(params["x"] - 0.8) - 0.1 / epoch + random.Random(f"{params}/{epoch}").random() / 100


def write(code, name="mine.py"):
    Path(name).write_text(
        f"import tune\nfrom ray import tune as ray_tune\n{code}" if name == "mine.py" else code
    )


def test_the_scheduler_and_the_sampler_of_the_docs(tmp_path):
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.S):
        assert len(code.splitlines()) < 30
        write(code, re.match(r"# (\S+)", code)[1])
    curves = [[5, 5, 5, 5, 5], [1, 2, 1, 1, 9], [1, 2, 3, 4, 4]]
    record = replay(tmp_path, curves, scheduler="patience.py:Patience")
    assert statuses(record) == [("completed", 5), ("stopped", 4), ("completed", 5)]
    assert why_stopped(record.state.trials[1]).endswith(": no better for 2 epochs.")

    params = {"lr": {"loguniform": [0.001, 1]}, "width": 8}
    record = simulate(tmp_path, lambda p, e: p["lr"], sampler="halving.py:Halving", params=params, trials=9)
    assert [t.params for t in record.state.trials] == [
        {"lr": lr, "width": 8} for lr in (0.1, 0.05, 0.025, 0.0125)
    ]


@BOTH_MODES
def test_the_median_rule_stops_what_is_worse_than_most(tmp_path, mode, sign):
    curves = [[sign * value] * 4 for value in (1, 3, 2, 1.5, 2)]
    record = replay(tmp_path, curves, mode=mode, scheduler={"type": "median", "grace": 2})
    assert statuses(record) == [*[("completed", 4)] * 3, ("stopped", 2), ("completed", 4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"scheduler": "median"},
        {"scheduler": "ray.tune.schedulers.ASHAScheduler"},
        {"scheduler": MEDIAN},
        {"scheduler": MEDIAN | {"hard_stop": False}, "resumable": True},
        {"scheduler": "mine.py:EveryThird", "resumable": True},
        {"scheduler": "mine.py:EveryThird", "resumable": False},
        {"sampler": "mine.py:Counting"},
        {"sampler": "mine.py:Listed"},
    ],
    ids=str,
)
def test_a_plugin_with_state_is_rebuilt_after_a_crash_at_any_point(tmp_path, settings):
    write("""
class EveryThird(tune.Scheduler):
    calls = ended = 0
    def on_epoch(self, trial, sweep):
        self.calls += 1
        return tune.Decision(["continue", "pause", "continue", "stop"][(self.calls + self.ended) % 4])
    def on_trial_end(self, trial, sweep):
        self.ended += 1
class Counting(tune.Sampler):
    count = 0
    def suggest(self, sweep):
        self.count += 1
        return {"x": self.count / 10}
class Listed(ray_tune.search.Searcher):
    def __init__(self, metric, mode):
        super().__init__(metric, mode)
        self.left = [0.1, 0.9, 0.3, 1.5, 0.2]
    def suggest(self, trial_id):
        return {"x": self.left.pop(0)} if self.left else self.FINISHED
    def on_trial_complete(self, trial_id, result=None, error=False):
        assert not error and result["config"]["x"] not in self.left
""")
    settings = {"trials": 7, "epochs": 5, "sampler": "random", "params": {"x": BRANCHES["x"]}} | settings
    whole = simulate(tmp_path / "whole", curve, **settings)
    assert len({trial.params["x"] for trial in whole.state.trials}) >= 6
    assert any(trial.status == "stopped" or trial.paused_at for trial in whole.state.trials)
    for events in range(2, len(whole.folder.journal.read_text().splitlines()), 5):
        simulate(tmp_path / str(events), curve, crash_after=events, **settings)
        assert outcomes(simulate(tmp_path / str(events), curve, resume="last", **settings)) == outcomes(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler",
    [
        OPTUNA,
        {"type": HYPEROPT, "n_initial_points": 10},
        {"type": "optuna.samplers.NSGAIISampler", "population_size": 8},
        "optuna.samplers.TPESampler",
    ],
    ids=["OptunaSearch", "HyperOptSearch", "NSGA-II", "TPE"],
)
def test_a_librarys_sampler_knows_after_a_crash_what_it_had_learnt(tmp_path, sampler):
    settings = {"sampler": sampler, "params": BRANCHES, "asha": False, "epochs": 1, "trials": 52}
    killed = simulate(tmp_path, curve, crash_after=1 + 4 * 40, **settings)
    record = simulate(tmp_path, curve, resume="last", **settings)
    trials = record.state.trials
    assert outcomes(record)[:40] == outcomes(killed) and {trial.status for trial in trials} == {"completed"}
    assert len({str(trial.params) for trial in trials}) == 52
    assert all(record.config.params.locate(trial.params) for trial in trials)
    # At random, the median distance from the best value would be 0.3.
    assert sorted(abs(trial.params["x"] - 0.8) for trial in trials[40:])[6] < 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheduler": "ray.tune.schedulers.PopulationBasedTraining"}, "cannot work here"),
        ({"scheduler": "ray.tune.schedulers.HyperBandForBOHB"}, "cannot work here"),
        ({"scheduler": "ray.tune.schedulers.ASHASchedular"}, "Did you mean ASHAScheduler?"),
        (
            {"scheduler": {"type": "ray.tune.schedulers.ASHAScheduler", "grace": 1}},
            "cannot be made: TypeError",
        ),
        ({"scheduler": {"type": "ray.tune.schedulers.ASHAScheduler", "mode": "min"}}, "the sweep has max"),
        ({"scheduler": "medain"}, "Did you mean median?"),
        ({"scheduler": {"type": "asha", "factor": 1}}, "factor: expected greater than or equal to 2"),
        ({"scheduler": "absent.py:Mine"}, "scheduler: there is no file"),
        ({"sampler": "no_such_package.Mine"}, "cannot be imported: ModuleNotFoundError"),
        ({"sampler": "optuna.pruners.MedianPruner"}, "is neither an Optuna sampler"),
        ({"callbacks": ["tensorboard"]}, "names no class"),
        ({"callbacks": [{"type": "a.B", "api_key": "abc"}]}, "looks like a credential"),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(tune.InputError, match=re.escape(message)):
        simulate(tmp_path / "sweeps", curve, **settings)
    assert not list(tmp_path.glob("sweeps/*/*"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / (trial.number - 2) and tune.Decision('continue')", r"ZeroDivisionError.*mine.py:5\)"),
        ("return tune.Decision('continue') if trial.number < 2 else True", "on_epoch returned True"),
        ("return tune.Decision('continue' if trial.number < 2 else 'halt')", "'halt' is none of"),
    ],
)
def test_a_plugin_that_raises_is_named_and_another_carries_the_sweep_on(tmp_path, body, message):
    write(f"class Mine(tune.Scheduler):\n    def on_epoch(self, trial, sweep):\n        {body}")
    with pytest.raises(SweepError, match=f"scheduler: .*mine.py:Mine raised .*{message}"):
        simulate(tmp_path, curve, scheduler="mine.py:Mine")
    record = simulate(tmp_path, curve, resume="last", scheduler="none")
    assert statuses(record) == [("completed", 3)] * 4


@pytest.mark.parametrize(
    ("key", "method", "hint"),
    [
        ("scheduler", "on_epoc", "Did you mean on_epoch?"),
        ("scheduler", "on_result", "It can have on_epoch, on_trial_end, review"),
        ("sampler", "sugest", "Did you mean suggest?"),
    ],
)
def test_a_misspelt_method_is_refused(tmp_path, key, method, hint):
    write(f"class Mine(tune.{key.title()}):\n    def helper(self): pass\n    def {method}(self): pass")
    with pytest.raises(tune.InputError, match=re.escape(f"{method}, which would never be called. {hint}")):
        simulate(tmp_path, curve, **{key: "mine.py:Mine"})


def test_asha_is_the_short_form_of_the_scheduler_and_plugins_survive_storing(tmp_path):
    def load(*words, **settings):
        return load_space(space_in(tmp_path, **settings), words)

    assert (
        load(scheduler={"type": "asha", "grace": 2}) == load(asha={"grace": 2}) == load("scheduler.grace=2")
    )
    assert load("scheduler=none") == load(asha=False) != load("scheduler=asha", asha=False) == load()
    assert "not used" in load(scheduler="median", asha={"grace": 2}).warnings[0]
    config = load(sampler={"type": "a.B", "c": None}, scheduler="median", callbacks=["a.C"])
    assert config.sampler.options == {"c": None} and load(**config.to_data()) == config
