"""The confirmation and the audit."""

import json
import math
import random
from pathlib import Path
from statistics import fmean, stdev

import pytest
from mlflow import MlflowClient
from scipy.stats import ttest_ind

import tune
from tests import launches
from tests.launches import launch
from tests.sweeps import space_in
from tune.analysis.choice import pick
from tune.analysis.findings import findings_of
from tune.backends.simulated import controller_in_memory
from tune.cli.arguments import Args
from tune.config import SweepConfig, load_space
from tune.driver.controller import Controller
from tune.driver.evaluation import find_checkpoint
from tune.driver.reruns import RerunTrials
from tune.report import report
from tune.search.stop_reasons import StopReason

FIVE = {"params": {"x": {"choice": [1, 2, 3, 4, 5], "default": 1}}, "sampler": "grid", "trials": 5}


def lucky(params, epoch, seed):
    """x=5 is the best, but on the sweep's own seed x=4 is lucky."""
    luck = 2 * (params["x"] == 4) if seed == 0 else random.Random(f"{params}/{seed}").gauss(0, 0.05)
    return params["x"] + luck + epoch / 10


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_fresh_seeds_overrule_a_lucky_winner_and_leave_the_scores_alone(here, capsys, mode, sign):
    record, jobs = launch(here, lambda *at: sign * lucky(*at), confirm=True, mode=mode, asha=False, **FIVE)
    assert [(job.trial.params["x"], job.trial.seed) for job in jobs[5:-1]] == [
        (x, s) for x in (4, 5, 3, 1) for s in (1, 2, 3)
    ]
    assert [(job.trial.params, job.trial.number) for job in jobs if job.trial.evaluating] == [({"x": 5}, 4)]
    summary = json.loads(record.folder.summary.read_text())
    assert (summary["status"], len(summary["trials"]), summary["best"]["params"]) == (
        "completed",
        5,
        {"x": 5},
    )
    assert load_space(record.folder.best_space).params.defaults() == {"x": 5}

    ending, scores = capsys.readouterr().out, [sign * lucky({"x": 5}, 3, seed) for seed in (1, 2, 3)]
    assert f"trial 4        {fmean(scores):.4f} ± {stdev(scores):.4f}" in ending
    assert (
        "Best of 5: trial 4" in ending
        and "Use trial 4." in ending
        and "over trial 3 is larger than the noise" in ending
    )
    assert "evaluated once: test/saved_by 4.0000" in ending and "trials/0004/best.pt" in ending


@pytest.mark.parametrize(("keep", "file"), [(3, "trials/0004/best.pt"), (1, "reruns/trials/")])
def test_every_answer_to_which_model_means_the_confirmed_one(here, store, capsys, keep, file):
    settings = {"confirm": True, "asha": False, "mlflow": {"uri": store}, "checkpoints": {"keep": keep}}
    record, _ = launch(here, lucky, **settings, **FIVE)
    best, ending = tune.load(record.folder.path).best, capsys.readouterr().out
    assert best.params == {"x": 5} == pick(record, None).params and record.state.best.number == 3
    shown = best.checkpoint.relative_to(record.folder.path).as_posix()
    assert shown.startswith(file) and shown in ending and ("trained on seed" in ending) == (keep == 1)
    assert find_checkpoint(record)[1] == best.checkpoint
    run = MlflowClient(store).get_run(record.mlflow_runs()["run_id"])
    stored = Path(run.info.artifact_uri.removeprefix("file://"))
    assert (stored / "best.pt").read_bytes() == best.checkpoint.read_bytes()
    assert json.loads((stored / "best_params.json").read_text()) == {"x": 5}
    assert (run.data.tags["best_trial"], run.data.tags["best.x"]) == ("4", "5")
    assert "<h1>Trial 4 wins" in record.folder.report.read_text()


def test_a_lead_is_clear_exactly_when_welchs_test_says_so(here):
    def curve(params, epoch, seed):
        return params["x"] / 4 + random.Random(f"{params}/{seed}").gauss(0, 0.1 * params["x"])

    record, _ = launch(here, curve, confirm={"top": 2, "seeds": 4}, epochs=1, **FIVE)
    confirmed = findings_of(record).confirmation
    lead, best = confirmed.leads[0], confirmed.choice.scores
    at_the_limit = [score - lead.size + lead.noise for score in best]
    assert ttest_ind(at_the_limit, lead.over.scores, equal_var=False).pvalue == pytest.approx(0.05)


def test_asked_for_afterwards_and_interrupted_each_run_is_made_once(here, capsys):
    before = launch(here, lucky, **FIVE)[0].summary()["trials"]
    record, first = launch(here, lucky, resume="last", confirm=True, most_jobs=7, **FIVE)
    assert record.state.status == "interrupted" and "5 more runs must end" in capsys.readouterr().out
    record, rest = launch(here, lucky, resume="last", confirm=True, **FIVE)
    assert (
        len({(job.trial.number, job.trial.seed, job.trial.evaluating) for job in first + rest})
        == len(first + rest)
        == 13
    )
    assert (record.state.status, record.summary()["trials"]) == ("completed", before)
    assert launch(here, lucky, resume="last", confirm=True, **FIVE)[1] == []
    _, more = launch(here, lucky, resume="last", confirm={"seeds": 4}, **FIVE)
    assert [job.trial.seed for job in more] == [4] * 4


def test_a_sweep_that_reaches_its_target_is_still_confirmed(here):
    record, _ = launch(here, lucky, confirm=True, limits={"target": 3.25}, **FIVE)
    assert len(record.state.trials) == 3 and findings_of(record).test


def test_a_choice_whose_checkpoint_was_not_kept_gets_that_of_its_best_seed(here):
    record, jobs = launch(here, lucky, confirm=True, asha=False, checkpoints={"keep": 1}, **FIVE)
    best = max(jobs[5:-1], key=lambda job: lucky(job.trial.params, 3, job.trial.seed))
    assert (jobs[-1].trial.seed, jobs[-1].files.checkpoint) == (
        best.trial.seed,
        best.files.folder.path / "best.pt",
    )
    assert findings_of(record).checkpoint == jobs[-1].files.checkpoint
    assert len(list(record.folder.reruns.rglob("*.pt"))) == 4


def test_seeds_that_change_nothing_give_a_warning_and_no_verdict_on_the_noise(here, capsys):
    launch(here, lambda params, epoch, seed: params["x"], confirm=True, **FIVE)
    ending = capsys.readouterr().out
    assert "the seeds gave identical curves" in ending and "than the noise" not in ending


def test_a_finalist_that_breaks_on_one_seed_is_not_chosen(here, capsys):
    def curve(params, epoch, seed):
        return {(5, 2): lambda: math.nan, (4, 1): lambda: 1 / 0}.get(
            (params["x"], seed), lambda: params["x"]
        )()

    record, _ = launch(here, curve, confirm=True, **FIVE)
    ending = capsys.readouterr().out
    assert all(part in ending for part in ("1 seed diverged", "1 seed failed", "Use trial 2."))
    _, jobs = launch(here, lambda *at: 4, resume="last", retry_failed=True, confirm=True, **FIVE)
    assert [(job.trial.params["x"], job.trial.evaluating) for job in jobs] == [(4, False), (4, True)]
    assert record.state.status == "completed"


def test_the_audit_finds_a_slow_starter_and_next_yaml_gives_it_time(here, capsys):
    def curve(params, epoch, seed):
        return (-1 if epoch < 4 else 20) if params["x"] == 8 else 10 - params["x"] + epoch / 10

    grid = {"params": {"x": {"int": [0, 8]}}, "sampler": "grid", "trials": 9, "epochs": 9}
    record, jobs = launch(here, curve, audit={"trials": 4}, **grid)
    ending = capsys.readouterr().out
    assert "trial 8 stopped after epoch 1, with score -1: it needed 8.1 to go on." in ending
    assert "of 4 stopped trials trained to the end, 1 beat the winner (trial 8: 20.0000)" in ending
    assert "correlate by 0.00. Use grace: 4." in ending
    assert [(job.trial.seed, job.epochs.judged and job.epochs.objective.rungs) for job in jobs[9:]] == [
        (0, ())
    ] * 4
    assert load_space(record.folder.next_space).asha.grace == 4 and record.state.best.number == 0

    launch(here, lambda params, epoch, seed: epoch - params["x"], audit=True, **grid)
    ending = capsys.readouterr().out
    assert "none beat the winner" in ending and "correlate by 1.00. Keep grace: 1." in ending


def test_trials_that_waited_to_the_end_are_audited(here):
    record, _ = launch(here, lambda params, epoch, seed: params["x"], trials=3, audit=True, resumable=True)
    assert len(findings_of(record).audit.pairs) == 2


def test_an_audit_outlives_a_change_of_grace(here, capsys):
    def curve(params, epoch, seed):
        return -params["x"]

    launch(here, curve, **FIVE)
    launch(here, curve, resume="last", audit=True, asha={"grace": 2}, **FIVE)
    assert "Audit: of 4 stopped trials" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("confirm=true", r"Write: python -m tune.sweep resume=\S+ confirm=true"),
        ("mlflow.register_as=a'b", "cannot be a model's name"),
        ("mlflow.register_as=net", "needs MLflow"),
    ],
)
def test_the_report_refuses_what_it_cannot_do(here, words, message):
    record, _ = launch(here, lucky, **FIVE)
    with pytest.raises(tune.InputError, match=message):
        report(Args([f"sweep={record.folder.path}", words]))


def test_a_scoring_on_the_test_set_that_fails_is_tried_once(tmp_path, monkeypatch):
    monkeypatch.setattr(launches, "saved_by", {}.__getitem__)
    confirm = {"top": 1, "seeds": 2}
    record, jobs = launch(tmp_path, lambda params, epoch, seed: params["x"], confirm=confirm, most_jobs=30)
    assert record.state.status == "completed" and [job.kind for job in jobs].count("test") == 1


def test_a_search_that_is_interrupted_stays_so_once_it_is_closed(tmp_path):
    search = controller_in_memory(SweepConfig.from_data(space_in(tmp_path, confirm=True))).search
    controller = Controller(search, RerunTrials(search, print, False, print))
    controller.stop_reason = reason = StopReason("interrupted")
    controller.close()
    assert controller.stop_reason is reason and controller.start(slot=0) is None
