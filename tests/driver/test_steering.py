"""`tune.steer`, on the real controller and folder."""

import pytest

import tune
from tests.launches import launch
from tests.sweeps import newest, saved_by, simulate
from tune.check.__main__ import check
from tune.cli.arguments import Args
from tune.driver import steering
from tune.driver.setup import Request, open_sweep
from tune.report import report
from tune.steer import steer
from tune.storage import inbox
from tune.storage.events import Steered, Trained
from tune.storage.record import Record

SPACE = {"params": {"x": {"uniform": [0, 1], "default": 0.5}, "y": {"int": [1, 3]}}, "trials": 6, "epochs": 9}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """The driver is this very thread, so it cannot answer while the command waits."""
    monkeypatch.setattr(steering, "SECONDS_TO_WAIT", 0)


def curve(params, epoch):
    return params["x"] + epoch


def say(*words):
    assert steer(Args(["sweep=last", *words])) == 0


def steered(here, plan, **settings):
    """`plan` has the words to say once a trial has trained an epoch, by those two numbers."""

    def listener(record, event):
        if isinstance(event, Trained) and (words := plan.pop((event.number, event.epoch), None)):
            say(*words)

    record = simulate(here / "sweeps", curve, listener=listener, **SPACE | settings)
    assert not plan
    return record


def test_the_state_lists_the_unfinished_trials_and_what_has_been_asked(here, capsys):
    simulate(here / "sweeps", curve, crash_after=22, resumable=True, **SPACE)
    say("limits.time=2h")
    assert "The sweep is not running, so that takes effect when you resume it" in capsys.readouterr().out
    say()
    out, err = capsys.readouterr()
    assert f"sweep=last is {newest(here).relative_to(here)}" in err
    assert "Sweep sweep is interrupted, for the highest score" in out and "1 completed" in out
    assert "Budget   trials 6, limits.time 2h00m" in out and "Asked    Set limits.time to 2h00m." in out
    assert "Unfinished" in out and "Leaders" in out


def test_a_stopped_trial_ends_at_once_and_keeps_what_it_has_reached(here):
    record = steered(here, {(0, 4): ["stop=0"], (1, 1): ["stop=1"]}, asha=False, trials=3, audit=True)
    assert [(trial.status, trial.epoch) for trial in record.state.trials] == [
        ("stopped", 4), ("stopped", 1), ("completed", 9)
    ]  # fmt: skip
    assert saved_by(record.checkpoints(record.state.trials[0])["best"]) == "0/4"
    sentence = "Stopped after epoch 4, with score 4.5: tune.steer asked for it.\n"
    assert record.folder.trial(0).log.read_text().endswith(sentence)


def test_a_waiting_trial_can_be_stopped_and_is_never_promoted(here):
    settings = {"resumable": True, "sampler": "grid", "params": {"x": {"choice": [5, 4, 3, 2]}}}
    assert simulate(here / "other", curve, **SPACE | settings).state.best.number == 0
    record = steered(here, {(1, 1): ["stop=0"]}, **settings)
    assert (record.state.trials[0].epoch, record.state.best.number) == (1, 1)


def test_an_added_trial_runs_next_and_uses_none_of_the_budget(here):
    plan = {(2, 1): ["add={x: 0.99}", "add={x: 7, y: 1}"], (7, 1): ["add={x: 0.1}"]}
    trials = steered(here, plan, asha=False).state.trials
    added = {trial.number: trial.params for trial in trials if trial.origin == "added"}
    assert added == {3: {"x": 0.99, "y": 2}, 4: {"x": 7, "y": 1}, 8: {"x": 0.1, "y": 2}} and len(trials) == 9


@pytest.mark.parametrize(
    ("words", "trials"), [(["trials=9"], 9), (["trials=1"], 3), (["limits.target=9"], 3)]
)
def test_the_budget_can_be_raised_and_cut(here, words, trials):
    record = steered(here, {(2, 1): words}, asha=False)
    assert (record.state.status, len(record.state.trials)) == ("completed", trials)


def test_finishing_keeps_the_best_so_far_until_there_is_a_new_budget(here):
    record = steered(here, {(1, 2): ["finish=true"]}, asha=False)
    assert [trial.status for trial in record.state.trials] == ["completed", "interrupted"]
    assert (record.state.status, record.state.best.number) == ("completed", 0)
    again = simulate(here / "sweeps", curve, resume="last", asha=False, **SPACE)
    assert again.summary()["trials"] == record.summary()["trials"]
    assert len(simulate(here / "sweeps", curve, resume="last", **SPACE | {"trials": 7}).state.trials) == 7


def test_after_finishing_the_winner_is_still_confirmed(here, capsys):
    def train(params, epoch, seed):
        if (params["x"], epoch, seed) == (0.5, 3, 0):
            say("finish=true")
        return params["x"] + seed

    record, _ = launch(here / "sweeps", train, confirm=True, **SPACE)
    assert len(record.state.trials) == 1 and "Use your defaults." in capsys.readouterr().out


def test_requests_survive_a_crash_at_any_event_and_count_once(here):
    def run(folder, **settings):
        def listener(record, event):
            if isinstance(event, Trained) and (event.number, event.epoch) == (0, 2):
                asked.append(True)
                inbox.send(
                    record.folder, steering.requests_for(record, ["0"], ["{x: 2}"], ["trials=3"], False)
                )

        asked = []
        record = simulate(folder, curve, listener=listener, **SPACE | {"epochs": 3} | settings)
        return record, bool(asked)

    whole, _ = run(here / "whole")
    assert [trial.origin for trial in whole.state.trials] == ["defaults", "added", "sampled", "sampled"]
    for events in range(6, 16):
        assert run(here / str(events), crash_after=events)[1]
        resumed, _ = run(here / str(events), resume="last")
        assert resumed.summary()["trials"] == whole.summary()["trials"], events
        assert resumed.folder.journal.read_text().count('"steered"') == 3 and not inbox.files(resumed.folder)


def test_a_steered_budget_outlasts_a_resume_unless_that_names_another(here):
    simulate(here / "sweeps", curve, **SPACE)
    say("trials=8", "limits.time=1h")
    seconds = Record(newest(here)).state.seconds
    record = simulate(here / "sweeps", curve, resume="last", **SPACE)  # as a requeued job would
    assert len(record.state.trials) == 8 and record.state.seconds < seconds + 30
    for words, trials in ([], 8), (["concurrency=1"], 8), (["trials=12"], 12), (["trials=6"], 6):
        with open_sweep(
            Request("sweep", None, overrides=dict(_pair(word) for word in words), resume="last")
        ) as handle:
            assert (handle.record.config.trials, handle.record.config.limits.time) == (trials, 3600)
            assert ("trials is 8, as tune.steer has set it." in handle.notes) == (trials == 8)


def _pair(word):
    key, _, value = word.partition("=")
    return key, int(value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stop=99"], "stop=99: the sweep has 2 trials"),
        (["stop=0"], "stop=0: that trial has ended already, as completed"),
        (["stop=best"], "write a trial's number"),
        (["add=0.1"], "expected parameters"),
        (["add={xx: 0.1}"], r"add=\{xx: 0.1\}: the space has no parameter xx. Did you mean x"),
        (["add={x: 0.5}"], "trial 0 has these parameters already"),
        (["add={y: 3}"], "this breaks the rule y < 3"),
        (["add={x: 1", "stop=1"], "add"),
        (["trials=0"], "trials: expected greater than or equal to 1"),
        (["trials=null"], "the sweep would never end"),
        (["limits.time=soon"], "expected a time"),
        (["epochs=3"], "epochs: unknown word"),
        (["finish=true", "trials=9"], "cannot go with"),
    ],
)
def test_a_bad_request_is_refused_whole(here, words, message):
    record = simulate(here / "sweeps", curve, crash_after=18, require=["y < 3"], **SPACE)
    with pytest.raises(tune.InputError, match=message):
        say(*words)
    assert not inbox.files(record.folder)


def test_a_request_for_a_trial_that_has_ended_meanwhile_changes_nothing(here):
    record = simulate(here / "sweeps", curve, **SPACE)
    inbox.send(record.folder, [Steered("1-a", "stop", 0), Steered("1-b", "stop", 99)])
    assert (
        simulate(here / "sweeps", curve, resume="last", **SPACE).summary()["trials"]
        == record.summary()["trials"]
    )


def test_last_is_the_sweep_that_was_launched_last(here, capsys):
    with pytest.raises(tune.InputError, match="sweep=last: there is no sweep in sweeps"):
        say()
    simulate(here / "sweeps", curve, name="z")
    simulate(here / "sweeps", curve, name="a")
    simulate(here / "elsewhere", curve, name="b")
    assert report(Args(["sweep=last"])) == report(Args(["sweep=last", "output=elsewhere"])) == 0
    assert [line.split("/")[:2] for line in capsys.readouterr().err.splitlines()] == [
        ["sweep=last is sweeps", "a"], ["sweep=last is elsewhere", "b"]
    ]  # fmt: skip


def test_a_stopped_leader_that_cannot_win_makes_way(here):
    settings = {"resumable": True, "sampler": "grid", "params": {"x": {"choice": [5, 4, 3]}}, "score": "last"}
    assert steered(here, {(0, 4): ["stop=0"]}, **settings).state.best.number == 1


def test_a_resume_keeps_an_ending_and_applies_its_rules_to_what_was_added(here):
    simulate(here / "sweeps", curve, limits={"time": 3600}, **SPACE)
    say("trials=null", "add={y: 3}", "add={y: 1}")
    trials = simulate(here / "sweeps", curve, resume="last", require=["y < 3"], **SPACE).state.trials
    assert [trial.params["y"] for trial in trials[6:]] == [1]
    assert check(Args(["sweep=last"])) == 0


def test_a_trial_that_is_added_at_the_very_start_follows_the_baseline(here):
    simulate(here / "sweeps", curve, crash_after=1, **SPACE)
    say("add={x: 0.9}")
    trials = simulate(here / "sweeps", curve, resume="last", **SPACE).state.trials
    assert [trial.origin for trial in trials[:2]] == ["defaults", "added"]
