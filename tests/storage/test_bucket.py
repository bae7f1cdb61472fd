"""Sweeps on a real S3 server. Another machine is this one with an empty cache."""

import itertools
import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from pyarrow.fs import FileSelector

import tune
from tests.servers import S3Server
from tests.sweeps import Command, outcomes, simulate
from tune.cli.arguments import Args
from tune.driver.setup import Request, open_sweep
from tune.report import report
from tune.storage.remote import lease
from tune.storage.remote.paths import local_path, uri_of
from tune.storage.remote.store import Store, StoreError

GUIDE = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
slow = pytest.mark.slow


def curve(params, epoch):
    return params["x"] - abs(epoch - 2)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def move(here, monkeypatch):
    """Moves to another machine."""
    machines = itertools.count()
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(here / f"machine-{next(machines)}"))


@pytest.fixture
def bucket(s3, here, move, monkeypatch):
    for name, value in s3.environment("writer").items():
        monkeypatch.setenv(name, value)
    move()
    return f"s3://results/{here.name}"


def stored(s3, uri):
    prefix = uri.removeprefix("s3://")
    found = s3.files.get_file_info(FileSelector(prefix, recursive=True))
    return {info.path.removeprefix(f"{prefix}/") for info in found if info.is_file}


@slow
def test_the_guides_sweep_is_resumed_loaded_and_reported_on_other_machines(
    shared_ray, s3, bucket, move, here
):
    results = []
    for command, trials in zip(
        re.findall(r"^python -m tune.sweep (.*s3://.*)", GUIDE, re.M), (3, 5), strict=True
    ):
        words = dict(word.split("=") for word in shlex.split(command))
        words |= {"output": bucket, "trials": trials, "epochs": 3, "concurrency": 1, "mlflow": False}
        results.append(tune.run(**words))
        move()
    (uri,) = {f"{bucket}/lr/{result.folder.name}" for result in results}
    loaded = tune.load(uri)
    assert [t.curves for t in loaded.trials] == [t.curves for t in results[1].trials]
    assert len(loaded.trials) == 5 and [t.curves for t in loaded.trials[:3]] == [
        t.curves for t in results[0].trials
    ]
    assert torch.load(loaded.best.checkpoint, weights_only=True)["trial"]["epoch"] == loaded.best.best_epoch
    summary = json.loads(s3.files.open_input_stream(f"{uri[5:]}/summary.json").read())
    kept = {trial["checkpoint"] for trial in summary["trials"]} - {None}
    assert {name for name in stored(s3, uri) if name.endswith(".pt")} == kept and len(kept) == 3
    move()
    shown = Command("report", f"sweep={uri}", cwd=here).finish().output
    assert f"{uri}/{summary['best']['checkpoint']}" in shown


@slow
@pytest.mark.parametrize("events", [2, 5, 6, 12])
def test_a_crash_loses_nothing_though_the_machine_is_gone(bucket, move, here, events):
    settings = {"trials": 3, "sampler": "random", "checkpoints": {"keep": 1}}
    whole = simulate(here, curve, **settings)
    simulate(bucket, curve, crash_after=events, **settings)
    move()
    warnings = []
    resumed = simulate(bucket, curve, resume="last", warn=warnings.append, **settings)
    uri = uri_of(resumed.folder.path)
    move()
    assert outcomes(resumed) == outcomes(whole) and len(resumed.header.launches) == 2 and not warnings
    assert tune.load(uri).best.checkpoint.read_text() == f"{whole.state.best.number}/2"


@slow
def test_a_bucket_that_cannot_be_written_fails_before_training_and_can_still_be_read(s3, bucket, move, here):
    uri = uri_of(simulate(bucket, curve).folder.path)
    move()
    reader = {"cwd": here, "env": s3.environment("reader")}
    refusal = Command("sweep", "space=lr.yaml", f"output={bucket}", **reader).finish(2).output
    assert refusal.startswith(f"output: {bucket}/lr/") and "cannot be written" in refusal
    assert "Best of 4" in Command("report", f"sweep={uri}", **reader).finish().output
    with pytest.raises(tune.InputError, match=f"The newest one inside it is {uri}"):
        tune.load(bucket)


@slow
def test_a_report_replaces_the_one_in_the_bucket(s3, bucket, move):
    uri = uri_of(simulate(bucket, curve).folder.path)
    with s3.files.open_output_stream(f"{uri[5:]}/report.html") as old:
        old.write(b"from an earlier launch")
    move()
    assert report(Args([f"sweep={uri}"])) == 0
    assert b"<html" in s3.files.open_input_stream(f"{uri[5:]}/report.html").read()


@slow
def test_only_one_machine_drives_a_sweep(bucket, move, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_RENEWALS", 0.2)
    uri = uri_of(simulate(bucket, curve).folder.path)
    with open_sweep(Request("sweep", None, resume=uri)):
        move()
        with pytest.raises(tune.InputError, match="is in use by a sweep on"):
            simulate(bucket, curve, resume=uri)
    assert len(simulate(bucket, curve, resume=uri, trials=5).state.trials) == 5


@slow
def test_the_claim_of_a_lost_machine_lapses_and_it_can_write_no_more(bucket, move, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_TO_LAPSE", 1)
    local_path(bucket).mkdir(parents=True)
    with lease.Lease(Store(local_path(bucket))) as asleep:
        move()
        local_path(bucket).mkdir(parents=True)
        with lease.Lease(Store(local_path(bucket))), pytest.raises(StoreError, match="taken over"):
            asleep.check()


@pytest.mark.parametrize(
    "output", ["ftp://host/a", "s3://", "s3://key:hunter2@bucket/a", "gs://a/../b", "s3://a?b=c"]
)
def test_a_uri_that_names_no_bucket_is_refused(output, move):
    move()
    with pytest.raises(tune.InputError, match="write") as refusal:
        simulate(output, curve)
    assert "hunter2" not in str(refusal.value)
