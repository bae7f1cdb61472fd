"""Sweeps on a real S3 server. Another machine is this one with an empty cache."""

import itertools
import json
import re
import shlex
import threading
import time
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient
from pyarrow.fs import FileSelector

import tune
from tests.servers import Proxy, S3Server
from tests.simulation import SimulatedBackend
from tests.sweeps import Command, outcomes, saved_by, simulate, space_in, wait_for, write_project
from tune.backends.ray.pool import Pool
from tune.cli.arguments import Args
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.report import report
from tune.reporting.view import View
from tune.storage import upload
from tune.storage.bucket import download, lease
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.bucket.store import Store, StoreError
from tune.storage.checkpoints import is_whole
from tune.storage.events import Launched, Proposed, Started, Trained
from tune.storage.frozen import add_to_list, needed_by
from tune.storage.record import Record
from tune.storage.reruns import Reruns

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


@pytest.fixture
def proxy(s3, bucket, monkeypatch):
    with Proxy(s3.environment("writer")["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


class Gate(threading.Event):
    """While it is not set, it holds the uploads whose path matches. One that it held in vain is refused."""

    def __init__(self, pattern, method="PUT"):
        super().__init__()
        self._pattern, self._method, self.held = pattern, method, []

    def __call__(self, method, path):
        if method == self._method and re.search(self._pattern, path) and not self.is_set():
            self.held.append(path)
            return not self.wait(50)
        return False


def stored(s3, uri):
    prefix = uri.removeprefix("s3://")
    found = s3.files.get_file_info(FileSelector(prefix, recursive=True))
    return {info.path.removeprefix(f"{prefix}/") for info in found if info.is_file}


@slow
def test_the_guides_sweep_is_resumed_loaded_and_reported_on_other_machines(one_slot, s3, bucket, move, here):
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
    assert saved_by(tune.load(uri).best.checkpoint) == f"{whole.state.best.number}/2"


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
def test_a_winner_that_was_cut_short_in_the_bucket_is_trained_again(s3, bucket, move):
    record = simulate(bucket, curve, trials=2)
    uri, best = uri_of(record.folder.path), record.checkpoints(record.state.best)["best"]
    with s3.files.open_output_stream(uri_of(best)[5:]) as file:
        file.write(best.read_bytes()[:10])
    move()
    simulate(bucket, curve, trials=2, resume=uri)
    move()
    assert saved_by(tune.load(uri).best.checkpoint) == saved_by(best)
    assert not [name for name in stored(s3, uri) if "epochs/" in name or "repair" in name]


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
    with lease.Lease(Store(local_path(bucket))).held() as asleep:
        move()
        local_path(bucket).mkdir(parents=True)
        with lease.Lease(Store(local_path(bucket))).held(), pytest.raises(StoreError, match="taken over"):
            asleep.check()


@slow
def test_trials_and_decisions_go_on_while_an_upload_is_held(s3, bucket, proxy, move, here):
    proxy.before = gate = Gate(r"\.pt")
    settings = {"trials": 6, "epochs": 9, "sampler": "random", "checkpoints": {"keep": 1}}
    seen = []

    def after_write(recorder):
        record = recorder.record
        if any(trial.epochs for trial in record.state.trials):
            wait_for(lambda: gate.held)
        if len(record.state.finished) == 6 and not gate.is_set():
            # MLflow's writer reads the folder like this.
            seen.append(sum(trial.epoch for trial in Record(record.folder.path).state.trials))
            seen.append({*map(saved_by, filter(is_whole, (record.folder.path / ".uploads").iterdir()))})
            seen.append([name for name in stored(s3, bucket) if name.endswith(".pt")])
            gate.set()

    record = simulate(bucket, curve, after_write=after_write, **settings)
    assert any(trial.decisions for trial in record.state.trials)
    best = f"{record.state.best.number}/2"
    assert seen[0] == 0 and seen[2] == [] and best in seen[1] and len(seen[1]) <= 3
    assert outcomes(record) == outcomes(simulate(here, curve, **settings))
    assert not (record.folder.path / ".uploads").exists()
    uri = uri_of(record.folder.path)
    move()
    assert saved_by(tune.load(uri).best.checkpoint) == best


@slow
def test_joining_the_journal_holds_up_no_trial(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr(upload, "_MOST_SEGMENTS", 3)
    gate = Gate("/journal/", method="DELETE")

    def after_write(recorder):
        proxy.before = gate  # only now, since a launch does wait for the bucket
        if not gate.held:
            wait_for(lambda: gate.held or not recorder.is_behind)
        elif len(recorder.record.state.finished) == 4:
            gate.set()

    record = simulate(bucket, curve, after_write=after_write, sampler="random")
    assert gate.held and record.state.status == "completed"
    assert not [name for name in stored(s3, bucket) if "/journal/" in name]


def test_no_wait_for_the_driver_or_the_bucket_counts_against_a_trial(
    shared_ray, bucket, proxy, store, here, monkeypatch
):
    """Trial 0 waits for a driver that is held up, and trial 1 for its run, which waits for the bucket."""
    code = """
        import mlflow

        def train(params, trial):
            if trial.number == 1:
                Path("asks").touch()
                mlflow.log_param("mine", 1)
            for epoch in trial.epochs():
                while trial.number == 0 and not Path("asks").exists():
                    time.sleep(0.05)
                time.sleep(0.1)
                trial.report({"score": 1})
        """
    limit, proxy.before = 5, (gate := Gate("/journal/"))
    gate.set()

    def hold_up(view, event):
        if isinstance(event, Started):
            gate.clear()
        elif isinstance(event, Trained) and not gate.is_set():
            time.sleep(limit + 1)
            gate.set()

    def start_together(pool, **wish):
        slots = pool._in_service()
        return idle(pool, **wish) if all(slot.ready for slot in slots) else None

    idle = Pool.idle
    monkeypatch.setattr(Pool, "idle", start_together)
    monkeypatch.setattr(View, "show_event", hold_up)
    space = write_project(here, code, trials=2, sampler="random", output=bucket, limits={"trial_time": limit})
    result = tune.run(space, mlflow={"uri": store})
    assert gate.held and [trial.error for trial in result.trials] == [None, None]
    assert not any("Timeout" in (trial.folder / "log.txt").read_text() for trial in result.trials)
    assert MlflowClient(store).get_run(result.trials[1].mlflow_run_id).data.params["mine"] == "1"


def lacks(record):
    """What a resume or a reader would miss in a sweep, or find wrong."""
    faults = []
    for trial in record.state.trials:
        folder, found = record.folder.trial(trial.number), record.checkpoints(trial)
        expected = {path: trial.training.checkpoint_epochs[name] for name, path in found.items()}
        if trial.epochs and not (folder.files / "note.txt").exists():
            faults.append(f"the files of trial {trial.number}")
        if trial.epochs and (not trial.finished or trial in record.state.ranked[:1]):
            if "best" not in found or len(needed_by(folder) - record.frozen.missing(needed_by(folder))) != 2:
                faults.append(f"the weights of trial {trial.number}")
            if not trial.finished:
                expected[folder.epoch_checkpoint(trial.training.resume_epoch)] = trial.training.resume_epoch
        for path, epoch in expected.items():
            if not path.exists() or saved_by(path) != f"{trial.number}/{epoch}":
                faults.append(f"{path} of epoch {epoch}")
    return faults


@slow
@pytest.mark.parametrize("lag", [1, 4, 9])
def test_the_bucket_is_a_true_state_after_every_request(s3, bucket, proxy, here, lag):
    """`lag` writes reach the bucket together. Trials are paused, promoted and displaced meanwhile."""
    objects, states, uploads, writes = {}, [], Counter(), itertools.count(1)
    proxy.before = gate = Gate("/journal/")
    gate.set()

    def after(method, path):
        name = "/".join(path.split("/")[5:])
        if method == "PUT" and name and not name.endswith("/"):
            uploads[name] += 1
            objects[name] = s3.files.open_input_stream(path[1:]).read()
        elif method != "DELETE" or objects.pop(name, None) is None:
            return
        states.append(dict(objects))

    def as_a_worker_would(record, event):
        if isinstance(event, Started):
            folder, digests = record.folder.trial(event.number), ["base", f"own{event.number}"]
            add_to_list(folder, digests)
            folder.files.mkdir(exist_ok=True)
            (folder.files / "note.txt").write_text("")
            record.folder.frozen.mkdir(exist_ok=True)
            for digest in record.frozen.missing(digests):
                torch.save(digest, record.frozen.file(digest))

    def after_write(recorder):
        record = recorder.record
        if len(record.state.finished) == 4:
            (adapter := record.folder.trial(record.state.best.number).adapter).mkdir(exist_ok=True)
            (adapter / "adapter_config.json").write_text("{}")
        gate.clear()
        if next(writes) % lag == 0 or record.state.status != "running":
            gate.set()
            recorder.flush()

    proxy.after = after
    record = simulate(
        bucket, lambda params, epoch: params["x"] + epoch, resumable=True, slots=2, sampler="random",
        checkpoints={"keep": 1}, listener=as_a_worker_would, after_write=after_write,
    )  # fmt: skip
    assert any(len(trial.attempts) > 1 for trial in record.state.trials) and len(states) > 30
    for count, state in enumerate(state for state in states if "sweep.json" in state):
        for name in sorted(name for name in state if name.startswith("journal/")):
            if int(Path(name).stem) == len(state["journal.jsonl"]):
                state["journal.jsonl"] += state[name]
        for name, content in state.items():
            (here / f"state-{count}" / name).parent.mkdir(parents=True, exist_ok=True)
            (here / f"state-{count}" / name).write_bytes(content)
        assert not lacks(Record.as_it_stands(here / f"state-{count}"))
    best = record.state.best.number
    large = {name for name in objects if re.search("frozen|adapter|pt$", name)}
    own = {f"trials/000{best}/{name}" for name in ("best.pt", "frozen.txt", "adapter/adapter_config.json")}
    assert large == {"frozen/base.pt", f"frozen/own{best}.pt", *own} and uploads["frozen/base.pt"] == 1


def begin_an_epoch(handle, megabytes):
    """Returns the recorder and the trial's folder, with a first checkpoint that is not recorded yet."""
    recorder, folder = handle.make_recorder(handle.record, lambda event: None), handle.record.folder.trial(0)
    recorder.write(Launched())
    recorder.write(Proposed(0, {"x": 0.5}, "sampled"), Started(0, 0))
    recorder.flush()
    folder.working_checkpoints.mkdir()
    with zipfile.ZipFile(folder.epoch_checkpoint(1), "w") as file:
        file.writestr("w", bytes(megabytes * 2**20 - 100))  # and 100 bytes of headers
    return recorder, folder


@slow
def test_a_large_upload_queues_few_parts_and_the_lease_is_renewed_meanwhile(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_RENEWALS", 0.1)
    proxy.before, renewals = (gate := Gate("partNumber")), []
    proxy.after = lambda method, path: gate.held and ".drivers/" in path and renewals.append(path)
    with open_sweep(Request("sweep", space_in(bucket))) as handle:
        recorder, folder = begin_an_epoch(handle, megabytes=100)
        folder.files.mkdir()
        (folder.files / "own.pt").write_text("of epoch 1")
        recorder.write(Trained(0, 1, {"score": 1}, 1, checkpoint=True))
        (folder.files / "own.pt").write_text("half of ep")
        wait_for(lambda: len(renewals) >= 10, timeout=40)
        assert len(gate.held) <= 3
        gate.set()
        recorder.flush()
    assert s3.files.get_file_info(uri_of(folder.epoch_checkpoint(1))[5:]).size == 100 * 2**20
    assert s3.files.open_input_stream(uri_of(folder.files / "own.pt")[5:]).read() == b"of epoch 1"


@slow
def test_a_failed_upload_leaves_no_part_and_ends_the_sweep_and_is_tried_again_at_the_end(s3, bucket, proxy):
    proxy.before = lambda method, path: "partNumber=2" in path
    with open_sweep(Request("sweep", space_in(bucket))) as handle:
        recorder, folder = begin_an_epoch(handle, megabytes=25)
        recorder.write(Trained(0, 1, {"score": 1}, 1, checkpoint=True))
        for act in recorder.flush, lambda: recorder.write(Trained(0, 2, {"score": 1}, 1)):
            with pytest.raises(StoreError, match="cannot be written"):
                act()
        assert not any(name.endswith(".pt") for name in stored(s3, bucket))
        assert Record(handle.record.folder.path).state.trials[0].epoch == 0
        proxy.before = lambda method, path: False
        recorder.flush()
        assert Record(handle.record.folder.path).state.trials[0].epoch == 1
    assert s3.files.get_file_info(uri_of(folder.epoch_checkpoint(1))[5:]).size == 25 * 2**20


@slow
def test_a_driver_whose_lease_was_taken_ends_and_records_no_more(s3, bucket, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_RENEWALS", 600)  # one under way would put the claim back

    def lose_the_lease(job, epoch):
        if (job.trial.number, epoch) == (0, 1):
            (claim,) = (name for name in stored(s3, bucket) if ".drivers" in name)
            s3.files.delete_file(f"{bucket[5:]}/{claim}")
            monkeypatch.setattr(lease, "SECONDS_TO_LAPSE", 0)
        return 1

    with (
        open_sweep(Request("sweep", space_in(bucket))) as handle,
        pytest.raises(StoreError, match="taken over"),
    ):
        run_sweep(handle, SimulatedBackend(lose_the_lease, checkpoints=True), View(0))
    assert not any(trial.epochs for trial in Record.as_it_stands(handle.record.folder.path).state.trials)


@slow
def test_reruns_do_not_wait_for_the_bucket_and_an_interruption_does(bucket, proxy, move, monkeypatch):
    proxy.before, reruns = (gate := Gate(r"\.pt")), []
    monkeypatch.setattr(View, "note", lambda view, text: "last uploads" in text and gate.set())

    def interrupted_in_the_third_rerun(job, epoch):
        if job.kind != "trial" and epoch == 1:
            reruns.append(job.trial.number)
            if len(reruns) == 3:
                raise KeyboardInterrupt
        return curve(job.trial.params, epoch)

    space = space_in(bucket, sampler="random", confirm={"top": 2, "seeds": 2})
    with open_sweep(Request("sweep", space)) as handle:
        run_sweep(handle, SimulatedBackend(interrupted_in_the_third_rerun, checkpoints=True), View(0))
    uri = uri_of(handle.record.folder.path)
    move()
    record = Record.as_it_stands(uri)
    assert gate.held and record.state.status == "interrupted" and outcomes(record) == outcomes(handle.record)
    assert len(Reruns(record).state.finished) == 2


@pytest.mark.parametrize(
    "output", ["ftp://host/a", "s3://", "s3://key:hunter2@bucket/a", "gs://a/../b", "s3://a?b=c"]
)
def test_a_uri_that_names_no_bucket_is_refused(output, move):
    move()
    with pytest.raises(tune.InputError, match="write") as refusal:
        simulate(output, curve)
    assert "hunter2" not in str(refusal.value)


@slow
def test_a_sweep_is_steered_from_another_machine_and_keeps_each_repeats_checkpoint(
    s3, bucket, move, here, monkeypatch
):
    monkeypatch.setattr(download, "SECONDS_BETWEEN_LOOKS", 0.1)
    settings, elsewhere = {"trials": 1, "repeats": 2, "asha": False, "checkpoints": {"keep": 1}}, []

    def train(params, epoch):
        if not elsewhere:
            words = ["sweep=last", f"output={bucket}", "trials=2"]
            elsewhere.append(Command("steer", *words, cwd=here, env={"XDG_CACHE_HOME": str(here / "other")}))
            wait_for(lambda: [*local_path(bucket).glob("*/*/.requests/*.jsonl")])
        return params["x"]

    uri = uri_of(simulate(bucket, train, **settings).folder.path)
    assert "Set trials to 2." in elsewhere[0].finish().output
    Command(
        "steer", f"sweep={uri}", "add={x: 2}", cwd=here, env={"XDG_CACHE_HOME": str(here / "other")}
    ).finish()
    move()
    record = simulate(bucket, train, resume="last", **settings)
    assert [trial.origin for trial in record.state.trials] == ["sampled", "sampled", "added"]
    kept = {name for name in stored(s3, uri) if name.endswith(".pt") or "requests" in name}
    assert kept == {"trials/0002/best.pt", "trials/0002/repeats/1/best.pt"}
