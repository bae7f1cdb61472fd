"""What a record becomes in a real MLflow store."""

import json
import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests.simulation import Reject
from tests.sweeps import saved_by, simulate
from tune import InputError
from tune.storage.events import Launched
from tune.storage.record import Record
from tune.storage.steps import StepWriter
from tune.tracking import backlog, mirror
from tune.tracking.address import experiment_name
from tune.tracking.mirror import Mirror
from tune.tracking.names import MetricNames
from tune.tracking.store import Store

PARAMS = {"x": {"choice": [0.5, 0.1, 2, 0, 0.7, 0.8, 0.9]}, "net": {"note": "n" * 9000, "sizes": [1, 2]}}
SWEEP = {"params": PARAMS, "metric": "val/acc", "sampler": "grid", "trials": 5, "checkpoints": {"keep": 2}}


def curve(params, epoch):
    accuracy = math.inf if params["x"] == 2 else params["x"] - abs(epoch - 2)
    return {"val/acc": accuracy, "hit@3": 1 / params["x"], "hit#3": -1}


def mirrored(record, store):
    Mirror(Store(store, "test"), record).sync()
    return record.summary()


def contents(client):
    runs = client.search_runs([client.get_experiment_by_name("test").experiment_id], order_by=["run_name"])
    return [
        (
            run.info.run_name if "trial" in run.info.run_name else "parent",
            run.info.status,
            run.data.params,
            {key: str([(m.step, m.value) for m in history(client, run, key)]) for key in run.data.metrics},
            sorted(file.path for file in client.list_artifacts(run.info.run_id)),
        )
        for run in runs
    ]


def history(client, run, key):
    return sorted(client.get_metric_history(run.info.run_id, key), key=lambda metric: metric.step)


def download(client, run_id, folder):
    return saved_by(Path(client.download_artifacts(run_id, "best.pt", str(folder))))


def test_a_parent_with_the_winner_and_a_child_for_each_trial(tmp_path, store):
    record, client = simulate(tmp_path, curve, group="ablations", **SWEEP), MlflowClient(store)
    StepWriter(record.folder.trial(0).steps).add([("hit@3", 100, 7.0), ("lr", 100, 0.1)])
    summary = mirrored(record, store)

    parent = client.get_run(summary["mlflow_run_id"])
    assert (parent.info.status, parent.data.metrics) == ("FINISHED", {"score": 0.7, "best_epoch": 2})
    assert parent.data.tags.items() >= {"best.x": "0.7", "best_trial": "4", "group": "ablations"}.items()
    assert download(client, parent.info.run_id, tmp_path) == "4/2"
    assert "space.yaml" in [file.path for file in client.list_artifacts(parent.info.run_id)]

    runs = [client.get_run(trial["mlflow_run_id"]) for trial in summary["trials"]]
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent.info.run_id}
    assert [(run.info.status, run.data.tags["status"], run.data.metrics.get("score")) for run in runs] == [
        ("FINISHED", "completed", 0.5),
        ("FINISHED", "stopped", -0.9),
        ("FAILED", "diverged", None),
        ("FAILED", "failed", None),
        ("FINISHED", "completed", 0.7),
    ]
    assert "ZeroDivisionError" in runs[3].data.tags["error"] and runs[3].data.tags["traceback"]
    assert [(m.step, m.value) for m in history(client, runs[0], "val/acc")] == [
        (1, -0.5),
        (2, 0.5),
        (3, -0.5),
    ]
    assert runs[0].data.metrics.items() >= {"hit_at_3": 2, "hit_3": -1, "lr": 0.1, "hit_at_3_step": 7}.items()
    assert (
        runs[0].data.params["net.sizes"] == "[1, 2]" and 5000 < len(runs[0].data.params["net.note"]) <= 6000
    )
    assert summary["trials"][0]["params"]["net"]["note"] == "n" * 9000
    assert [download(client, runs[n].info.run_id, tmp_path) for n in (0, 4)] == ["0/2", "4/2"]


def test_an_extension_moves_the_winner_and_the_kept_checkpoints(tmp_path, store):
    first, client = mirrored(simulate(tmp_path, curve, **SWEEP), store), MlflowClient(store)
    client.log_text(displaced := first["trials"][0]["mlflow_run_id"], "the trainable's", "own.pt")
    more = mirrored(simulate(tmp_path, curve, resume="last", **SWEEP | {"trials": 7}), store)
    assert "own.pt" in [file.path for file in client.list_artifacts(displaced)]
    parent = client.get_run(first["mlflow_run_id"])
    assert (parent.data.tags["best.x"], parent.data.metrics["score"]) == ("0.9", 0.9)
    assert download(client, more["mlflow_run_id"], tmp_path) == "6/2"
    with_checkpoint = [name.split()[-1] for name, *_, files in contents(client) if "best.pt" in files]
    assert sorted(with_checkpoint) == ["5", "6", "parent"]

    record = Record(next(tmp_path.glob("*/*/sweep.json")).parent)
    before = contents(client)
    for checkpoint in [*record.folder.path.rglob("*.pt")]:
        checkpoint.unlink()
    assert download(client, mirrored(record, store)["mlflow_run_id"], tmp_path) == "6/2"
    assert contents(client) == before


def test_the_log_says_why_a_trial_stopped_though_the_driver_died_before_it_added_that(tmp_path, store):
    record, client = simulate(tmp_path, curve, **SWEEP), MlflowClient(store)
    record.folder.trial(1).log.write_text("epoch 1")
    run = client.get_run(mirrored(record, store)["trials"][1]["mlflow_run_id"])
    log = Path(client.download_artifacts(run.info.run_id, "log.txt", str(tmp_path)))
    assert log.read_text().splitlines() == ["epoch 1", run.data.tags["stopped"]]


def test_a_writer_that_fails_after_any_call_leaves_no_gap_and_no_double(tmp_path, store):
    record, client = simulate(tmp_path, curve, **SWEEP), MlflowClient(store)
    mirrored(record, store)
    expected = contents(client)
    client.rename_experiment(client.get_experiment_by_name("test").experiment_id, "whole")

    class Flaky:
        """The call goes through, and its answer is lost."""

        def __init__(self, calls):
            self.calls = calls

        def __getattr__(self, name):
            def call(*args, **kwargs):
                result = getattr(client, name)(*args, **kwargs)
                self.calls -= 1
                if not self.calls:
                    raise ConnectionError
                return result

            return call

    flaky, failures = Store(store, "test"), 0
    flaky.open()
    for calls in range(2, 200):
        flaky.client = Flaky(calls)
        try:
            Mirror(flaky, record).sync()
            break
        except ConnectionError:
            failures += 1
    assert failures > 5 and contents(client) == expected


def counting(store, lost_after=math.inf):
    """A store, and the sizes of the batches sent to it. The answer to one of them may be lost."""
    store, sizes = Store(store, "test"), []
    store.open()
    log_batch = store.client.log_batch

    def counted(run_id, metrics, *rest):
        log_batch(run_id, metrics, *rest)
        sizes.append(sum(metric.key in ("a", "b") for metric in metrics))
        if sum(sizes) > lost_after:
            raise ConnectionError

    store.client.log_batch = counted
    return store, sizes


def test_catching_up_sends_only_the_points_that_are_missing(tmp_path, store, monkeypatch):
    monkeypatch.setattr(backlog, "_BATCH", 20)
    record, client = simulate(tmp_path, curve, crash_after=6, **SWEEP), MlflowClient(store)
    StepWriter(record.folder.trial(0).steps).add((name, n, n / 2) for n in range(50) for name in "ab")
    broken, first = counting(store, lost_after=40)
    with pytest.raises(ConnectionError):
        Mirror(broken, record).sync()

    # While a sweep runs, a backlog waits for new trials.
    monkeypatch.setattr(mirror, "_SECONDS_FOR_A_BACKLOG", 0)
    (whole, rest), shown = counting(store), []
    live = Mirror(whole, record, on_progress=shown.append)
    assert live.sync(last=False) == [] and live.is_behind
    assert live.sync() == [] and not live.is_behind
    assert 40 < sum(first) == 100 - sum(rest) and shown[0] == ("points", 20, sum(rest))

    record = simulate(tmp_path, curve, resume="last", **SWEEP)
    StepWriter(record.folder.trial(0).steps).add([("a", 50, 25)])
    for missing in 1, 0:
        again, sizes = counting(store)
        Mirror(again, record).sync()
        assert sum(sizes) == missing
    run = client.get_run(record.summary()["trials"][0]["mlflow_run_id"])
    assert not sizes and [point.value for point in history(client, run, "a")] == [n / 2 for n in range(51)]


@pytest.fixture(scope="module")
def one_trial(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("sweep"), lambda params, epoch: epoch, trials=1)


POINTS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3), st.integers(0, 2)), max_size=12)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(POINTS, st.integers(0, 15), st.sampled_from([None, 0, 9]))
def test_no_point_is_skipped_whatever_its_step_and_time(one_trial, points, arrived, foreign_step):
    (trial,), names, path = one_trial.state.trials, MetricNames({}), one_trial.folder.trial(0).steps
    lines = [{"name": name, "step": step, "time": t, "value": n} for n, (name, step, t) in enumerate(points)]
    path.write_text("".join(json.dumps(line) + "\ntorn\n" for line in lines) + '{"name": "a"')

    def sent(newest):
        unsent = backlog.Backlog(one_trial, names, newest)
        unsent.update(trial)
        with unsent.batch() as batch:
            assert unsent or not batch
        assert not unsent
        return [(point.key, point.step, point.timestamp, point.value) for point in batch]

    everything, newest = sent({}), {}
    assert len(everything) == 3 + len(points)
    # The trainable may also log to the run itself.
    foreign = [] if foreign_step is None else [("a", foreign_step, 500, 0)]
    for key, step, time, _ in everything[:arrived] + foreign:
        newest[key] = max(newest.get(key, (step, time)), (step, time))
    assert set(everything[arrived:]) <= set(sent(newest))


def test_a_run_that_is_deleted_or_refuses_a_value_holds_up_no_other(tmp_path, store):
    record, client = simulate(tmp_path, curve, crash_after=6, **SWEEP), MlflowClient(store)
    live = Mirror(Store(store, "test"), record)
    live.sync(last=False)
    client.delete_run(record.mlflow_runs()["trials"]["0"])
    simulate(tmp_path, curve, resume="last", **SWEEP)
    record.reload()
    assert live.sync() == []
    assert [status for _, status, *_ in contents(client)].count("FINISHED") == 3

    tags = {"tune.sweep": record.header.id, "tune.run": "5"}
    client.log_param(client.create_run("1", tags=tags).info.run_id, "x", "another value")
    record = simulate(tmp_path, curve, resume="last", **SWEEP | {"trials": 7})
    ((kind, what, cause),) = Mirror(Store(store, "test"), record).sync()
    assert (kind, what) == ("refused", "trial 5") and "Changing param values" in cause
    assert download(client, record.mlflow_runs()["trials"]["6"], tmp_path) == "6/2"


def test_a_store_that_takes_no_files_gets_every_number(tmp_path, store, monkeypatch):
    monkeypatch.setattr(backlog, "_BATCH", 2)
    record, client = simulate(tmp_path, curve, **SWEEP | {"trials": 1}), MlflowClient(store)
    client.create_experiment("test", "unknown://bucket")
    with pytest.raises(MlflowException, match="unknown://bucket"):
        Mirror(Store(store, "test"), record).sync()
    run = client.get_run(record.mlflow_runs()["trials"]["0"])
    assert run.info.status == "FINISHED" and len(history(client, run, "val/acc")) == 3


def test_a_new_winners_adapter_replaces_the_old_one(tmp_path, store):
    client = MlflowClient(store)
    for trials, names in (5, ["weights", "old/card"]), (7, ["weights"]):
        record = simulate(
            tmp_path, curve, resume=None if trials == 5 else "last", **SWEEP | {"trials": trials}
        )
        folder = record.folder.trial(record.state.best.number)
        folder.frozen_list.touch()
        for name in names:
            (folder.adapter / name).parent.mkdir(parents=True, exist_ok=True)
            (folder.adapter / name).write_text(str(trials))
        parent = mirrored(record, store)["mlflow_run_id"]
        there = Path(client.download_artifacts(parent, "adapter", str(tmp_path / str(trials))))
        found = {
            path.relative_to(there).as_posix(): path.read_text()
            for path in there.rglob("*")
            if path.is_file()
        }
        assert found == dict.fromkeys(names, str(trials))


def test_runs_are_live_and_go_on_after_a_crash(tmp_path, store):
    record, client = simulate(tmp_path, curve, crash_after=6, **SWEEP), MlflowClient(store)
    record.reload()
    run_id = mirrored(record, store)["trials"][0]["mlflow_run_id"]
    run = client.get_run(run_id)
    assert (run.info.status, len(history(client, run, "val/acc"))) == ("RUNNING", 2)
    record.state.abandon()
    mirrored(record, store)
    assert {status for _, status, *_ in contents(client)} == {"KILLED"}
    assert (
        mirrored(simulate(tmp_path, curve, resume="last", **SWEEP), store)["trials"][0]["mlflow_run_id"]
        == run_id
    )
    assert [metric.step for metric in history(client, run, "val/acc")] == [1, 2, 3]
    assert (client.get_run(run_id).info.status, len(contents(client))) == ("FINISHED", 6)


def test_a_run_that_waited_again_is_not_left_scheduled(tmp_path, store):
    def status_of_trial_0(record):
        return MlflowClient(store).get_run(mirrored(record, store)["trials"][0]["mlflow_run_id"]).info.status

    record = simulate(tmp_path, lambda p, e: p["x"], resumable=True, crash_after=5)
    assert status_of_trial_0(record) == "KILLED"
    record.state.apply(Launched())
    assert status_of_trial_0(record) == "SCHEDULED"
    record.state.abandon()
    assert status_of_trial_0(record) == "KILLED"


def test_a_deleted_experiment_is_refused_with_a_way_out(store):
    client = MlflowClient(store)
    client.delete_experiment(client.create_experiment("test"))
    with pytest.raises(InputError, match=r"(?s)test was deleted.*mlflow.experiment=NEW_NAME"):
        Store(store, "test").open()


def test_the_front_the_repeats_and_the_trials_that_cannot_win(tmp_path, store):
    def values(job, epoch):
        x = job.trial.params["x"]
        if x == 0:
            raise Reject("too small")
        return {
            "acc": [0, 1, 5, 3, 9, 6][x] + job.trial.repeat - abs(epoch - 2),
            "size": x + epoch,
            "ms": float(x == 4),
        }

    settings = {
        "objectives": {"acc": "max", "size": "min"},
        "metric": "acc",
        "constraints": {"ms": {"max": 0.5}},
    }
    settings |= {"params": {"x": {"int": [0, 5]}}, "sampler": "grid", "repeats": 2, "asha": False}
    client = MlflowClient(store)
    mirrored(simulate(tmp_path, values, by_job=True, trials=2, **settings), store)
    summary = mirrored(simulate(tmp_path, values, by_job=True, resume="last", trials=6, **settings), store)
    runs = [client.get_run(trial["mlflow_run_id"]) for trial in summary["trials"]]
    assert [run.data.tags.get("front") for run in runs] == [None, "yes", "yes", None, None, "yes"]
    assert client.get_run(summary["mlflow_run_id"]).data.tags["front"] == "[5, 2, 1]"
    assert {run.info.status for run in runs} == {"FINISHED"} and "error" not in runs[0].data.tags
    assert runs[0].data.tags["rejected"] == "too small" and "score" not in runs[4].data.metrics
    assert runs[4].data.tags["infeasible"] == "ms 1 (must be at most 0.5)"
    assert runs[2].data.metrics.items() >= {"score": 5.5, "score_size": 4, "score_spread": 0.5**0.5}.items()
    assert [point.value for point in history(client, runs[2], "repeat_1/acc")] == [5, 6, 5]
    assert download(client, runs[1].info.run_id, tmp_path) == "1/2"


@pytest.mark.parametrize("fate", ["copied", "moved", "copied to another machine"])
def test_a_copy_that_goes_its_own_way_gets_its_own_runs(tmp_path, store, fate):
    def runs_after(folder, trials):
        summary = mirrored(simulate(tmp_path, curve, resume=folder, **SWEEP | {"trials": trials}), store)
        return {summary["mlflow_run_id"], *(trial["mlflow_run_id"] for trial in summary["trials"])}

    original = simulate(tmp_path, curve, **SWEEP | {"trials": 2}).folder.path
    first, copy = runs_after(original, 2), shutil.copytree(original, tmp_path / "copy")
    if fate != "moved":
        assert fate == "copied" or first < runs_after(original, 3)
    if fate != "copied":
        shutil.rmtree(original)
    own = runs_after(copy, 4)
    assert first < own if fate == "moved" else first.isdisjoint(own)
    assert own < runs_after(copy, 5) and (fate != "copied" or first < runs_after(original, 3))


def test_an_experiment_on_databricks_is_a_path(tmp_path):
    config = simulate(tmp_path, curve, name="lr", **SWEEP).config
    assert [experiment_name(config, uri) for uri in ("databricks://work", "http://host")] == [
        "/Shared/lr",
        "lr",
    ]
