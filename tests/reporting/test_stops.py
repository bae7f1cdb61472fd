"""The sentence on why a trial was stopped."""

import csv
import random
import re
from html import unescape
from statistics import fmean

import pytest

from tests.launches import launch
from tests.sweeps import simulate
from tune.storage.events import Decided
from tune.storage.explanations import why_stopped

SENTENCE = re.compile(
    r"Stopped after (?:epoch (?P<last>\d+)|(?P<repeats>\d) of 4 repeats), with acc (?P<score>\S+?)"
    r"(?: and size \S+?)?(?: at its best epoch, (?P<best>\d+)| as the mean of its last (?P<window>\d) values"
    r"|(?P<average> on average))?(?P<broken>, but size \S+ \(must be at most 0.7\))?: (?P<reason>.*)\."
)
RAY_ASHA = {"type": "ray.tune.schedulers.ASHAScheduler", "grace_period": 2}


def noisy(params, epoch, seed=0):
    return {"acc": params["x"] + random.Random(f"{params}/{epoch}/{seed}").random(), "size": params["x"]}


def replayed(folder, curves, **settings):
    """A sweep with one trial for each curve, in their order."""
    settings |= {"trials": len(curves), "epochs": len(curves[0]), "sampler": "grid", "metric": "acc"}
    params = {"i": {"choice": [*range(len(curves))]}}
    return simulate(folder, lambda p, epoch: curves[p["i"]][epoch - 1], params=params, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, r"it needed (\S+) to go on"),
        ({"resumable": True}, r"it needed (\S+) to go on"),
        ({"score": {"mean_of_last": 2}}, r"it needed (\S+) to go on"),
        ({"repeats": 4, "asha": {"factor": 2}}, r"it needed (\S+) to go on"),
        (
            {"constraints": {"size": {"max": 0.7}}},
            r"it needed (\S+) to go on|other trials did better on the .*",
        ),
        ({"scheduler": {"type": "median", "grace": 3}}, r"the other trials' median was (\S+)"),
        ({"scheduler": "median", "repeats": 4}, r"the other trials' median was (\S+)"),
        (
            {"objectives": {"size": "min"}},
            r"at that point, trial \d+ was as good or better on every objective",
        ),
        pytest.param({"scheduler": RAY_ASHA}, "ASHAScheduler decided so", marks=pytest.mark.slow),
    ],
)
def test_the_sentence_is_true_to_the_curve_and_is_the_logs_last_line(tmp_path, mode, settings, reason):
    settings = {"metric": "acc", "mode": mode, "trials": 14, "epochs": 5, "sampler": "random"} | settings
    if "scheduler" not in settings:
        settings["asha"] = settings.get("asha", {}) | {"adaptive": False}  # a check has a reason of its own
    if "objectives" in settings:
        settings["objectives"] = {"acc": mode} | settings["objectives"]
    record = simulate(
        tmp_path, lambda job, epoch: noisy(job.trial.params, epoch, job.trial.seed), by_job=True, **settings
    )
    stopped, best_of = [t for t in record.state.trials if t.was_stopped], {"min": min, "max": max}[mode]
    assert len(stopped) > 2
    for trial in stopped:
        said, curve = SENTENCE.fullmatch(why_stopped(trial)), trial.curve()
        assert said, why_stopped(trial)
        assert int(said["last"] or 5) == max(curve) and bool(said["broken"]) == (trial.status == "infeasible")
        if said["average"]:
            seeds = range(int(said["repeats"]))
            shown = fmean(best_of(noisy(trial.params, e, seed)["acc"] for e in curve) for seed in seeds)
        elif said["window"]:
            shown = fmean([*curve.values()][-int(said["window"]) :])
        else:
            shown = curve[int(said["best"] or max(curve))]
        score, because = float(said["score"]), re.fullmatch(reason, said["reason"])
        assert because and score == pytest.approx(shown, rel=1e-3), said[0]
        if because.lastindex:
            assert best_of(score, float(because[1])) != score
        log = record.folder.trial(trial.number).log.read_text()
        assert re.fullmatch(rf"[\d-]+ [\d:,]+ {re.escape(said[0])}\n", log)


def test_the_terminal_the_report_and_the_table_have_the_same_sentence(here, capsys):
    curves = {"good": [0.9, 0.9582, 0.95, 1], "dips": [0.9, 0.9554, 0.9526, 1]}
    settings = {"params": {"kind": {"choice": [*curves]}}, "sampler": "grid", "epochs": 4, "metric": "acc"}
    record, _ = launch(here, lambda p, epoch, seed: curves[p["kind"]][epoch - 1], **settings)
    sentence = "Stopped after epoch 3, with acc 0.9554 at its best epoch, 2: it needed 0.9582 to go on."
    assert f"trial 1 s{sentence[1:]}" in capsys.readouterr().out
    assert sentence in unescape(record.folder.report.read_text())
    assert [row["note"] for row in csv.DictReader(record.folder.table.open())] == ["", sentence]


def test_close_values_get_the_digits_that_tell_them_apart(tmp_path):
    trial = replayed(tmp_path, [[0.500002] * 2, [0.500001] * 2]).state.trials[1]
    assert why_stopped(trial) == "Stopped after epoch 1, with acc 0.500001: it needed 0.500002 to go on."


def test_a_trial_that_ties_with_the_best_is_not_said_to_need_its_own_score(tmp_path):
    record = replayed(tmp_path, [[1, 1]] * 3, resumable=True, asha={"pool": 1})
    assert why_stopped(record.state.trials[1]).endswith(
        ": too few trials had come this far for one to go on."
    )


def test_a_reason_of_format_2_does_not_give_the_score_twice(tmp_path):
    trial = replayed(tmp_path, [[3] * 4, [3, 1, 1, 1], [3, 2, 1, 1]], asha=False).state.trials[2]
    trial.was_stopped, trial.decisions = True, [Decided(2, 4, False, 3, 5, "3 at rung 4, cut-off 5")]
    assert why_stopped(trial) == "Stopped after epoch 4, with acc 3 at its best epoch, 1: cut-off 5."


@pytest.mark.slow
def test_a_crash_at_any_point_leaves_the_sentence_in_the_log_once(tmp_path):
    curves = [[2, 2], [1, 1]]
    for events in range(1, len(replayed(tmp_path, curves).state.applied)):
        log = replayed(tmp_path / str(events), curves, crash_after=events).folder.trial(1).log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file:
            file.write("50%|###")
        replayed(tmp_path / str(events), curves, resume="last")
        assert len(re.findall(r"^\S+ \S+ Stopped after epoch 1, with acc 1:", log.read_text(), re.M)) == 1
