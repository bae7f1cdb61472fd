"""Resuming and extending, through the real controller and record."""

import math
import shlex
import shutil

import pytest

import tune
from tests.sweeps import outcomes, saved_by, simulate, space_in, write_project
from tune.driver.setup import Request, open_sweep
from tune.search.proposer import learnt_trials


def curve(params, epoch):
    return math.nan if params["x"] > 0.9 and epoch > 1 else params["x"] - abs(epoch - 2)


def checkpoints(record):
    return {
        p.relative_to(record.folder.path).as_posix(): saved_by(p) for p in record.folder.path.rglob("*.pt")
    }


@pytest.mark.slow
@pytest.mark.parametrize("promotion", [{"trials": 7}, {"resumable": True, "trials": 7, "asha": {"pool": 2}}])
def test_a_crash_after_any_event_changes_nothing(tmp_path, promotion):
    settings = {"trials": 5, "epochs": 4, "sampler": "random", "checkpoints": {"keep": 2}} | promotion
    whole = simulate(tmp_path / "whole", curve, **settings)
    assert {trial.status for trial in whole.state.trials} >= {"completed", "stopped"}
    for events in range(1, len(whole.folder.journal.read_text().splitlines()) + 1):
        simulate(tmp_path / str(events), curve, crash_after=events, **settings)
        resumed = simulate(tmp_path / str(events), curve, resume="last", **settings)
        assert outcomes(resumed) == outcomes(whole)
        assert checkpoints(resumed) == checkpoints(whole)
        assert [[done.epoch for done in t.epochs] for t in resumed.state.trials] == [
            list(range(1, len(t.epochs) + 1)) for t in whole.state.trials
        ]


def test_more_trials_extend_a_finished_sweep_that_was_moved(tmp_path):
    first = simulate(tmp_path, curve, trials=24)
    moved = shutil.move(first.folder.path, tmp_path / "another place")
    more = simulate(tmp_path, curve, trials=40, resume=moved)
    assert outcomes(more)[:24] == outcomes(first)
    assert outcomes(more) == outcomes(simulate(tmp_path, curve, trials=40))
    assert len(more.header.launches) == 2


def test_a_wider_range_keeps_the_history_and_is_searched(tmp_path):
    first = simulate(tmp_path, lambda p, e: p["x"], trials=12)
    wider = simulate(
        tmp_path, lambda p, e: p["x"], trials=30, params={"x": {"uniform": [0, 5]}}, resume="last"
    )
    assert wider.folder == first.folder
    assert wider.state.best.score > 1


def test_more_choices_add_only_the_new_configurations(tmp_path):
    simulate(tmp_path, curve, trials=20, params={"x": {"choice": [0.1, 0.2]}})
    wider = simulate(tmp_path, curve, trials=20, params={"x": {"choice": [0.4, 0.3, 0.2]}}, resume="last")
    assert sorted(trial.params["x"] for trial in wider.state.trials) == [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("word", "difference"),
    [
        ("metric=other", "metric: was score, is now other"),
        ("mode=min", "mode: was max, is now min"),
        ("epochs=5", "epochs: was 3, is now 5"),
        ("score=last", "score: was best, is now last"),
        ("seed=1", "seed: was 0, is now 1"),
        ("params.batch=64", "params.batch: was 32, is now 64"),
        (
            "trainable=trainables.digits:score",
            "trainable: was trainables.digits, is now trainables.digits:score",
        ),
    ],
)
def test_an_incomparable_change_is_refused_with_a_command_that_works(tmp_path, word, difference):
    record = simulate(tmp_path, curve, params={"x": {"uniform": [0, 1]}, "batch": 32})
    before = {path: path.read_bytes() for path in record.folder.path.glob("[a-z]*.*")}
    request = Request("sweep", None, [word], resume=record.folder.path)
    with pytest.raises(tune.InputError, match=difference) as refusal, open_sweep(request):
        pass
    assert before == {path: path.read_bytes() for path in before}
    _, _, _, space, *words = shlex.split(str(refusal.value).splitlines()[-1])
    with open_sweep(Request("sweep", space.removeprefix("space="), words)) as handle:
        first = learnt_trials(handle.record)
    ranked = sorted(record.state.trials, key=lambda trial: trial.params["x"], reverse=word != "mode=min")
    assert [params["x"] for params in first] == [trial.params["x"] for trial in ranked[:2]]
    assert first[0]["batch"] == (64 if "batch" in word else 32)


def test_failed_trials_are_retried_only_on_request_and_only_once(tmp_path):
    settings = {"params": {"x": {"choice": [1, 0, 2]}}, "sampler": "grid", "asha": False, "resume": "last"}
    assert simulate(tmp_path, lambda p, e: 1 / p["x"], **settings).state.trials[1].status == "failed"
    assert len(simulate(tmp_path, lambda p, e: 9, **settings).state.trials) == 3
    for _ in range(2):
        record = simulate(tmp_path, lambda p, e: 9, retry_failed=True, **settings)
        assert outcomes(record)[3:] == [({"x": 0}, "completed", 9, 3)]


def test_changed_code_gets_a_warning_that_names_the_file(here):
    space = write_project(here, "import network\ndef train(params, trial): ...")
    (here / "network.py").write_text("WIDTH = 1")
    with open_sweep(Request("sweep", space, resume="last")) as handle:
        assert handle.notes == ["There is nothing to resume, so this is a new start."]
    with open_sweep(Request("sweep", space, resume="last")) as handle:
        assert handle.resumed and not handle.warnings
    (here / "network.py").write_text("WIDTH = 2")
    with open_sweep(Request("sweep", None, resume="last")) as handle:
        assert "The code has changed since the last launch (network.py)" in handle.warnings[0]


def test_a_project_that_moved_as_a_whole_is_resumed_in_its_new_place(tmp_path, monkeypatch):
    write_project(tmp_path / "old", "def train(params, trial): ...")
    monkeypatch.chdir(tmp_path / "old")
    with open_sweep(Request("sweep", "space.yaml")):
        monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "new"))
    for source in (None, "space.yaml"):
        with open_sweep(Request("sweep", source, resume="last")) as handle:
            assert handle.record.config.trainable == str(tmp_path / "new" / "train.py")


def test_two_drivers_cannot_hold_one_folder(tmp_path):
    with open_sweep(Request("sweep", space_in(tmp_path))) as handle:
        second = Request("sweep", None, resume=handle.record.folder.path)
        with pytest.raises(tune.InputError, match=r"is in use by process \d+"), open_sweep(second):
            pass
    with open_sweep(second) as handle:
        assert handle.resumed
