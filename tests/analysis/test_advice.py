"""The advice, and the two space files that follow from it."""

import math
import random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings

from benchmarks import answer_rates
from tests.config import test_properties
from tests.launches import launch
from tests.sweeps import simulate
from tune.analysis.advice import Crowded
from tune.analysis.findings import findings_of
from tune.analysis.ranking import normalized_ranks
from tune.config import load_space, read_data
from tune.driver.reports import present
from tune.protocol.messages import Exited
from tune.reporting import sentences
from tune.space.values import identity

SEARCH = {"trials": 30, "epochs": 1, "asha": False, "sampler": "random"}


def advised(folder, capsys, score, params, **settings):
    """The ending, and the parameters of next.yaml."""
    record, _ = launch(folder, lambda p, epoch, seed: score(p), params=params, **SEARCH | settings)
    following = load_space(record.folder.next_space)
    assert following.params.defaults() == record.state.best.params and not following.warnings
    printed = capsys.readouterr()
    assert "report" not in printed.err
    return printed.out.partition("Best of")[2], read_data(record.folder.next_space)["params"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "mode", "said", "wider"),
    [
        ({"loguniform": [1e-5, 1e-3]}, "max", "upper bound of x (0.001). Try 0.0001 to 0.1.", [1e-4, 0.1]),
        ({"loguniform": [1e-5, 1e-3]}, "min", "lower bound of x (1e-05). Try 1e-07 to 0.0001.", [1e-7, 1e-4]),
        ({"uniform": [0.5, 0.9]}, "max", "upper bound of x (0.9)", [0.7, 0.95]),
        ({"int": [10, 110], "step": 2}, "max", "upper bound of x (110)", [60, 210]),
        ({"uniform": [0, 0.5]}, "min", "lower bound of x (0).\n", [0, 0.5]),
    ],
)
def test_a_crowded_bound_is_named_and_moved_but_not_past_0_or_1(here, capsys, written, mode, said, wider):
    ending, following = advised(here, capsys, lambda p: p["x"], {"x": written}, mode=mode)
    assert f"The best trials crowd the {said}" in ending
    assert following["x"][next(iter(written))] == wider


def test_an_idle_parameter_is_named_and_fixed_and_a_good_range_stays(here, capsys):
    params = {"x": {"uniform": [0, 1]}, "idle": {"uniform": [0, 1]}, "kind": {"choice": ["a", "b"]}}
    ending, following = advised(here, capsys, lambda p: -abs(p["x"] - 0.4), params, trials=40)
    assert (
        "x mattered most. idle and kind made no difference that shows. No range looks too narrow." in ending
    )
    assert following["x"]["uniform"] == [0, 1] and 0 < following["idle"] < 1 and following["kind"] in "ab"


def test_a_region_that_only_diverges_is_named_and_cut(here, capsys):
    def score(p):
        return math.nan if p["lr"] > 0.1 else -abs(math.log(p["lr"] / 0.005))

    ending, following = advised(here, capsys, score, {"lr": {"loguniform": [1e-4, 10]}})
    assert " or more diverged." in ending and 0.03 < following["lr"]["loguniform"][1] <= 0.1


def test_a_branch_that_only_diverges_is_dropped(here, capsys):
    branches = [{"type": kind, "lr": {"uniform": [0, 1]}} for kind in ("SGD", "Adam", "Lion")]

    def score(p):
        return math.nan if p["optimizer"]["type"] == "Adam" else -abs(p["optimizer"]["lr"] - 0.5)

    ending, following = advised(here, capsys, score, {"optimizer": {"choice": branches}})
    assert "trials with optimizer Adam diverged." in ending
    assert [branch["type"] for branch in following["optimizer"]["choice"]] == ["SGD", "Lion"]


def test_a_region_that_fails_is_cut_and_never_widened(here, capsys):
    def score(p):
        return Exited("raised", error="out of memory") if p["width"] > 230 else p["width"]

    ending, following = advised(here, capsys, score, {"width": {"int": [8, 256]}}, trials=60)
    assert " or more failed." in ending and "Try" not in ending and following["width"]["int"][1] <= 230


def test_a_parameter_that_the_loop_never_reads_gets_no_other_advice():
    config = answer_rates.space_of("ab", 0, asha=False)
    found = answer_rates.advised(config, lambda p, epoch, seed: p["a"] + p["b"], unread=("b",))
    assert sentences.advice(found)[0] == "The loop never reads b." and answer_rates.named(found, Crowded) == {
        "a"
    }


def test_with_few_trials_or_only_noise_there_is_no_advice(here, capsys):
    params = {"x": {"uniform": [2, 3]}}
    for score, trials, said in [
        (lambda p: p["x"], 6, "Too few trials to tell what mattered: 6, and it takes about 12."),
        (lambda p: random.Random(p["x"]).random(), 30, "No parameter clearly explains the scores"),
    ]:
        ending, following = advised(here, capsys, score, params, trials=trials)
        assert said in ending and "crowd" not in ending and following["x"]["uniform"] == [2, 3]


def test_a_stopped_trial_is_compared_only_at_the_epochs_that_it_reached(here):
    curves = {"early": [5, 5, 5], "late": [1, 2, 9], "stopped": [3, 3, 3]}
    params = {"name": {"choice": ["late", "early", "stopped"], "default": "late"}}
    record = simulate(here, lambda p, epoch: curves[p["name"]][epoch - 1], params=params, sampler="grid")
    assert [trial.status for trial in record.state.trials] == ["completed", "completed", "stopped"]
    ranks = normalized_ranks(record.state)
    # By their scores, 3 against 5 and 9, it would be last. It was second where all three were seen.
    assert ranks[0] > ranks[2] > ranks[1]


def test_a_conditional_parameter_is_judged_only_where_it_exists(here):
    branches = [{"type": "SGD", "lr": {"uniform": [2, 3]}}, {"type": "Adam", "lr": {"uniform": [2, 3]}}]

    def curve(params, epoch):
        return params["o"]["lr"] if params["o"]["type"] == "SGD" else 2.5

    findings = findings_of(simulate(here, curve, params={"o": {"choice": branches}}, **SEARCH))
    sgd = {trial.number for trial in findings.record.state.trials if trial.params["o"]["type"] == "SGD"}
    first = next(iter(findings.advice.importance.shares))
    assert (first.label, set(first.values)) == ("o.lr (SGD)", sgd)


@pytest.mark.slow
@settings(test_properties.seeded, max_examples=test_properties.seeded.max_examples // 2)
@given(test_properties.params)
def test_any_space_gets_a_report_and_two_files_that_hold_its_winner(params):
    def curve(drawn, epoch):
        order = sum(map(ord, identity(drawn)[:14]))
        return math.nan if order % 5 == 0 else order

    with TemporaryDirectory() as folder:
        record = simulate(folder, curve, params=params, **SEARCH | {"trials": 22})
        present(record, pytest.fail)
        for path in (record.folder.best_space, record.folder.next_space) if record.state.best else ():
            assert identity(load_space(path).params.defaults()) == identity(record.state.best.params)
