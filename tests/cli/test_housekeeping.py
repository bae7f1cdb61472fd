"""`tune.list`, `tune.clean`, short names, and the commands' JSON."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tests.launches import launch
from tests.sweeps import simulate
from tune.clean import clean_sweeps
from tune.cli.arguments import Args
from tune.driver.cleaning import removable
from tune.list import list_sweeps
from tune.report import report
from tune.steer import steer
from tune.storage.locks import holding
from tune.storage.short_names import short_names


def curve(params, epoch, seed=0):
    return params["x"] + epoch


def printed(capsys, command, *words):
    capsys.readouterr()
    assert command(Args([*words, "json=true"])) == 0
    return json.loads(capsys.readouterr().out)


def weights(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*.pt")}


def test_the_list_has_each_state_and_a_name_that_every_command_takes(here, capsys):
    whole, _ = launch(here / "sweeps", curve, name="lr")
    killed = simulate(here / "sweeps", curve, name="lr", crash_after=8)
    broken = simulate(here / "sweeps", curve, name="other")
    broken.folder.header.write_text("{")
    first, second, third = printed(capsys, list_sweeps)
    assert [one["status"] for one in (first, second, third)] == ["interrupted", "completed", "damaged"]
    assert (second["folder"], second["score"]) == (str(whole.folder.path), whole.state.best.score)
    assert second["bytes"] == sum(
        path.stat().st_size for path in whole.folder.path.rglob("*") if path.is_file()
    )
    shutil.rmtree(broken.folder.path)
    with holding(killed.folder.lock("driver"), 0):
        assert printed(capsys, list_sweeps)[0]["status"] == "running"
    assert printed(capsys, report, f"sweep={second['name']}")["best"]["score"] == second["score"]
    state = printed(capsys, steer, f"sweep={first['name']}", "trials=5")
    assert (state["total"], state["waiting_requests"]) == (5, [{"key": "trials", "value": 5}])
    resumed = simulate(here / "sweeps", curve, name="lr", resume=first["name"], learn_from=second["name"])
    assert resumed.folder == killed.folder and len(resumed.state.trials) == 5 and resumed.history.sweeps
    with pytest.raises(tune.InputError, match="lr-ffffff is neither a folder nor a sweep"):
        report(Args(["sweep=lr-ffffff"]))


@settings(derandomize=True, max_examples=20)
@given(st.integers(1, 600))
def test_no_short_name_starts_another(count):
    names = sorted(short_names([Path("lr", str(number)) for number in range(count)]).values())
    assert not any(after.startswith(name) for name, after in pairwise(names))


def test_cleaning_keeps_the_record_and_the_winner_and_stays_done(here, store, capsys):
    space = {"mlflow": {"uri": store}, "asha": False, "confirm": {"top": 2, "seeds": 2}}
    record, _ = launch(here / "sweeps", curve, **space)
    folder, before = record.folder.path, weights(here)
    journal, best = record.folder.journal.read_bytes(), tune.load(folder).best
    assert clean_sweeps(Args(["sweep=last"])) == 0 and weights(here) == before and len(before) == 9
    assert "would go" in capsys.readouterr().out
    with holding(record.folder.lock("driver"), 0), pytest.raises(tune.InputError, match="is running"):
        clean_sweeps(Args(["sweep=last", "yes=true"]))
    shutil.copytree(folder, here / "copy")
    clean_sweeps(Args(["sweep=copy", "yes=true"]))
    assert weights(here) >= before  # the runs in MLflow are the original's
    shutil.rmtree(here / "copy")
    assert clean_sweeps(Args(["sweep=all", "yes=true"])) == 0
    left = {
        best.checkpoint.relative_to(here).as_posix(),
        f"mlruns/{tune.load(folder).mlflow_run_id}/artifacts/best.pt",
    }
    assert weights(here) == left and record.folder.journal.read_bytes() == journal
    assert [
        t["number"] for t in json.loads(record.folder.summary.read_text())["trials"] if t["checkpoint"]
    ] == [best.number]
    assert not launch(here / "sweeps", curve, resume="last", **space)[1] and weights(here) == left


def test_cleaning_keeps_what_an_interrupted_sweep_needs_to_go_on(here):
    space = {"trials": 9, "epochs": 9, "resumable": True, "sampler": "random"}
    whole = simulate(here / "whole", curve, **space)
    simulate(here / "sweeps", curve, crash_after=45, **space)
    clean_sweeps(Args(["sweep=last", "yes=true"]))
    resumed = simulate(here / "sweeps", curve, resume="last", warn=pytest.fail, **space)
    assert resumed.state.best.score == whole.state.best.score and resumed.checkpoints(resumed.state.best)


def reversed_by_seeds(params, epoch, seed):
    return epoch + (-params["x"] - seed / 1000 if seed else params["x"])


def test_a_sweep_that_was_cut_short_in_its_confirmation_is_not_completed_and_keeps_its_finalists(
    here, capsys
):
    space = {"asha": False, "confirm": {"top": 2, "seeds": 2}}
    record, _ = launch(here / "sweeps", reversed_by_seeds, **space)
    journal = record.folder.reruns / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    ends = [place for place, line in enumerate(lines) if '"event": "ended"' in line]
    journal.write_text("".join(lines[: ends[2] + 1]))
    assert printed(capsys, list_sweeps)[0]["status"] == "interrupted"
    clean_sweeps(Args(["sweep=last", "yes=true"]))
    launch(here / "sweeps", reversed_by_seeds, resume="last", **space)
    best = tune.load(record.folder.path).best
    assert best.checkpoint == record.folder.trial(record.state.leaders(2)[1].number).checkpoint()


def test_a_confirmed_winner_that_has_lost_all_its_checkpoints_is_trained_again(here):
    space = {"asha": False, "confirm": {"top": 2, "seeds": 2}}
    record, _ = launch(here / "sweeps", reversed_by_seeds, **space)
    for path in [*record.folder.reruns.rglob("*.pt"), tune.load(record.folder.path).best.checkpoint]:
        path.unlink()
    _, jobs = launch(here / "sweeps", reversed_by_seeds, resume="last", **space)
    best = tune.load(record.folder.path).best
    assert best.checkpoint.exists() and {job.trial.number for job in jobs} == {best.number}
    assert not launch(here / "sweeps", reversed_by_seeds, resume="last", **space)[1]


def test_a_store_that_does_not_open_leaves_only_its_own_copies(here, store, capsys):
    record, _ = launch(here / "sweeps", curve, mlflow={"uri": store}, asha=False)
    older = here / "older.db"
    with (
        closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as source,
        closing(sqlite3.connect(older)) as copy,
    ):
        source.backup(copy)
        copy.execute("update alembic_version set version_num = '4465047574b1'")
        copy.commit()
    launched = record.header.launches[-1].model_copy(update={"mlflow_uri": f"sqlite:///{older}"})
    record.header = record.header.model_copy(update={"launches": [launched]})
    warnings = []
    assert len(removable(record, warnings.append)) == 2 and "MLflow cannot open it" in warnings[0]


def test_json_has_no_bare_infinity(here, capsys):
    launch(here / "sweeps", curve, params={"x": {"uniform": [0, 1]}, "clip": math.inf})
    for command in (steer, report):
        assert printed(capsys, command, "sweep=last")["best"]["params"]["clip"] == "Infinity"
