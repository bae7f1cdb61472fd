"""Who wins, and who is stopped, through the real controller and record."""

import math

import pytest

from tests.sweeps import outcomes, saved_by, simulate, summary
from tune.reporting.terminal import ending, plan
from tune.search.outcome import by_cause

BOTH_MODES = pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])


def replay(folder, curves, **settings):
    """One trial for each curve, in order."""
    settings = {"epochs": len(curves[0]), "asha": False, "trials": len(curves), "sampler": "grid"} | settings
    params = {"i": {"choice": list(range(len(curves)))}}
    return simulate(folder, lambda p, epoch: curves[p["i"]][epoch - 1], params=params, **settings)


def statuses(record):
    return [(trial.status, len(trial.epochs)) for trial in record.state.trials]


@BOTH_MODES
def test_the_best_epoch_wins_not_the_last(tmp_path, mode, sign):
    curves = [[-sign * value for value in curve] for curve in ([0.8, 0.25, 0.7], [0.8, 0.6, 0.5])]
    record = replay(tmp_path / "sweeps", curves, mode=mode)
    best = summary(tmp_path)["best"]
    assert (best["number"], best["score"], best["best_epoch"]) == (0, -sign * 0.25, 2)
    assert saved_by(record.folder.path / best["checkpoint"]) == "0/2"


def test_ties_go_to_the_earlier_epoch_then_the_lower_number(tmp_path):
    best = replay(tmp_path, [[1, 5, 5], [5, 5, 1], [5, 2, 5]]).state.best
    assert (best.number, best.best_epoch) == (1, 1)


@pytest.mark.parametrize(("score", "expected"), [("last", (1, 4)), ({"mean_of_last": 2}, (0, 4.5))])
def test_last_values_count_only_for_completed_trials(tmp_path, score, expected):
    record = replay(tmp_path, [[20, 6, 3], [21, 1, 4], [19, 9, 9]], score=score, asha={"factor": 4})
    assert statuses(record)[2] == ("stopped", 1)
    assert (record.state.best.number, record.state.best.score) == expected
    assert saved_by(record.checkpoints(record.state.best)["best"]) == f"{expected[0]}/3"


@BOTH_MODES
def test_a_diverged_trial_never_wins_and_keeps_nobody_out(tmp_path, mode, sign):
    record = replay(tmp_path, [[sign * 9, math.nan, 0], [sign, sign, sign]], mode=mode, asha=True)
    assert statuses(record) == [("diverged", 2), ("completed", 3)]
    assert record.state.best.number == 1
    assert record.state.trials[0].error == "score is nan in epoch 2"
    assert not record.checkpoints(record.state.trials[0])


@BOTH_MODES
def test_a_trial_goes_on_while_it_is_in_the_top_third(tmp_path, mode, sign):
    firsts = [5, 4, 6, 6, 1, 5.5, 6.5]
    record = replay(tmp_path, [[sign * value] * 2 for value in firsts], mode=mode, asha=True)
    assert [len(trial.epochs) for trial in record.state.trials] == [2, 1, 2, 2, 1, 1, 2]
    decision = record.state.trials[5].decisions[0]
    assert (decision.rung, decision.score, decision.cutoff) == (1, sign * 5.5, sign * 6)


def test_trials_that_validate_every_fifth_epoch_are_compared_there(tmp_path):
    curves = [[level if epoch % 5 == 0 else None for epoch in range(1, 21)] for level in (2, 1, 3)]
    record = replay(tmp_path, curves, asha=True)
    assert statuses(record) == [("completed", 20), ("stopped", 5), ("completed", 20)]
    assert [decision.rung for decision in record.state.trials[2].decisions] == [3, 9]


def test_the_defaults_run_first_and_to_the_end(tmp_path):
    params = {"x": {"uniform": [0, 1], "default": 0}, "y": {"int": [1, 5]}}
    record = simulate(tmp_path, lambda p, epoch: p["x"], params=params, epochs=130, trials=6)
    assert outcomes(record)[0] == ({"x": 0, "y": 3}, "completed", 0, 130)
    assert record.state.trials[0].decisions == []
    assert len(record.state.best.epochs) == 130
    assert "(your defaults: 0.0000)" in ending(record, None)[0]


def test_without_a_winner_the_commonest_cause_is_shown(tmp_path):
    def curve(params, epoch):
        return math.inf if params["i"] % 3 == 0 else {}[f"key{params['i']}"]

    record = simulate(tmp_path, curve, params={"i": {"int": [0, 5]}}, sampler="grid", trials=6)
    assert (record.state.status, record.state.best) == ("failed", None)
    assert [count for _, count in by_cause(record.state.trials)] == [4, 2]
    assert "  4 trials: KeyError('key1')" in ending(record, None)


def test_a_metric_that_is_never_reported_ends_the_sweep_after_one_trial(tmp_path):
    warnings = []
    record = simulate(tmp_path, lambda p, e: {"val/accuracy": 1}, metric="val/acc", warn=warnings.append)
    assert (record.state.status, statuses(record)) == ("failed", [("failed", 3)])
    for text in (warnings[0], "\n".join(ending(record, None))):
        assert "metric is val/acc, but the loop reported val/accuracy. Did you mean val/accuracy?" in text


def test_the_first_few_trials_failing_alike_end_the_sweep(tmp_path):
    record = simulate(tmp_path, lambda p, epoch: {}[p["x"]], trials=50)
    assert (record.state.status, len(record.state.trials)) == ("failed", 6)  # with three probes
    assert "    Traceback ..." in ending(record, None)


def test_a_small_space_is_used_up_and_a_line_says_so(tmp_path):
    params = {"a": {"choice": [1, True, "1"]}, "b": {"choice": ["x", "y"]}}
    record = simulate(tmp_path, lambda p, epoch: 1, params=params, trials=20)
    assert len({repr(trial.params) for trial in record.state.trials}) == len(record.state.trials) == 6
    assert "The space has only 6 configurations, so not 20 trials." in plan(record, resumed=False)


@BOTH_MODES
def test_a_target_ends_the_sweep_with_a_winner(tmp_path, mode, sign):
    limits = {"target": sign * 1.8}
    record = simulate(tmp_path, lambda p, e: sign * p["x"] * e, mode=mode, trials=None, limits=limits)
    assert record.state.status == "completed"
    assert [sign * trial.score >= 1.8 for trial in record.state.trials][-1:] == [True]
    assert sum(sign * trial.score >= 1.8 for trial in record.state.trials) == 1


@pytest.mark.slow
def test_a_thousand_trials_leave_only_the_kept_checkpoints(tmp_path):
    record = simulate(tmp_path, lambda p, epoch: p["x"], trials=1000, epochs=2, sampler="random")
    best = sorted(record.state.trials, key=lambda trial: -trial.params["x"])[:3]
    files = sorted(path.relative_to(record.folder.path).as_posix() for path in tmp_path.rglob("*.pt"))
    assert files == sorted(f"trials/{trial.number:04d}/best.pt" for trial in best)
