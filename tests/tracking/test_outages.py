"""The writer, against stores that are new, wrong, frozen or gone, and servers that limit or refuse."""

import itertools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import RestException

import tune
from tests.servers import MlflowWithUsers, Proxy, UnityCatalog, reserved_port
from tests.sweeps import Command, journal, newest, saved_by, simulate, summary, wait_for, write_project
from tune.cli.arguments import Args
from tune.report import report
from tune.storage.record import Record
from tune.system.mlflow_settings import first_contact
from tune.tracking.failures import explain
from tune.tracking.mirror import Mirror
from tune.tracking.registry_process import register
from tune.tracking.store import Store, Unreachable, check_registry

pytestmark = pytest.mark.slow

GATED = """
    def train(params, trial):
        trial.keep(model=nn.Linear(1, 1))
        for epoch in trial.epochs():
            while epoch == 2 and not Path("go").exists():
                time.sleep(0.05)
            trial.report({"score": params["x"], "loss": 1 / epoch})
    """


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowWithUsers(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")  # so that an upload's change to it is undone
    with Proxy(server.uri) as running:
        yield running


@pytest.fixture
def client(server):
    return MlflowClient(server.uri_for("admin"))


def rising(folder, **settings):
    """Each trial is better than the one before, and only the best keeps its checkpoint."""
    grid = {"params": {"x": {"int": [0, 9]}}, "sampler": "grid", "checkpoints": {"keep": 1}, "asha": False}
    return simulate(folder, lambda params, epoch: params["x"], epochs=1, **grid, **settings)


def files_of(client, run_id, folder=None):
    return {file.path for file in client.list_artifacts(run_id, folder)}


def uploaded(proxy):
    return sorted(Path(request.path).name for request in proxy.requests if request.method == "PUT")


def test_two_sweeps_start_at_once_on_a_new_store(here):
    write_project(here, GATED, epochs=1, mlflow=True)
    for command in [Command("train", "space=space.yaml", cwd=here) for _ in range(2)]:
        command.finish()
    runs = MlflowClient(f"sqlite:///{here}/mlflow.db").search_runs(["1"])
    assert [run.info.status for run in runs] == ["FINISHED"] * 4


def test_a_wrong_uri_is_said_before_any_training(shared_ray, here):
    space = write_project(here, GATED)
    wrong = {
        f"http://127.0.0.1:{reserved_port()}": "nothing answers there",
        "localhost:5000": "neither a server nor",
    }
    for uri, message in wrong.items():
        with pytest.raises(tune.InputError, match=message):
            tune.run(space, mlflow={"uri": uri})
    assert not list(here.glob("sweeps/*/*"))


def test_a_frozen_server_holds_nothing_up_and_is_caught_up_later(
    one_slot, here, server, proxy, client, capfd, monkeypatch
):
    secrets = {"MLFLOW_TRACKING_TOKEN": "token-secret", "MLFLOW_HTTP_REQUEST_TIMEOUT": "5"}
    for name, value in (secrets | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}).items():
        monkeypatch.setenv(name, value)
    with ThreadPoolExecutor() as threads, ExitStack() as at_end:
        at_end.callback((thawed := threading.Event()).set)
        uri, experiments = server.uri_for("admin", proxy), [client.create_experiment("frozen")]
        space = write_project(here, GATED, name="frozen", asha=False, concurrency=1)

        def freeze_in_mid_sweep():
            try:
                wait_for(lambda: journal(here, "trained"), timeout=300)
                wait_for(lambda: client.search_runs(experiments, "metrics.loss = 1 and status = 'RUNNING'"))
                proxy.before = lambda method, path: not thawed.wait()
            finally:
                (here / "go").touch()

        freezing = threads.submit(freeze_in_mid_sweep)
        result = tune.run(space, mlflow={"uri": uri})
        freezing.result()
        assert [trial.epochs for trial in result.trials] == [3] * 4
        printed = "".join(capfd.readouterr())
        assert "python -m tune.report sweep=" in printed

        thawed.set()
        assert (
            "is not stored with the sweep"
            in Command("report", f"sweep={newest(here)}", cwd=here).finish(1).output
        )
        env = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_TIMEOUT": "60"}
        printed += Command("report", f"sweep={newest(here)}", cwd=here, env=env).finish().output
        runs = client.search_runs(experiments)
        assert [run.info.status for run in runs] == ["FINISHED"] * 5
        for trial in summary(here)["trials"]:
            assert sorted(m.step for m in client.get_metric_history(trial["mlflow_run_id"], "loss")) == [
                1,
                2,
                3,
            ]
        fetched = client.download_artifacts(summary(here)["mlflow_run_id"], "best.pt", str(here))
        assert open(fetched, "rb").read() == result.best.checkpoint.read_bytes()  # noqa: SIM115, PTH123

    paths = [*here.rglob("*"), *server.folder.glob("mlflow.db*"), *server.folder.glob("mlartifacts/**/*")]
    written = b"".join(path.read_bytes() for path in paths if path.is_file()) + printed.encode()
    assert b"admin:***@" in written and server.PASSWORD.encode() not in written
    assert b"token-secret" not in written


def test_a_refused_file_is_named_and_the_others_arrive(here, server, proxy, client, capsys):
    record, uri = rising(here, name="refused", trials=2), server.uri_for("ann", proxy)
    (files := record.folder.trial(0).files).mkdir()
    for name, size in {"a.txt": 1, "large.bin": 2_000_000, "z.txt": 1}.items():
        (files / name).write_bytes(b"." * size)
    proxy.max_bytes, proxy.throttle_every = 1_000_000, 7
    assert report(Args([f"sweep={record.folder.path}", f"mlflow.uri={uri}"])) == 1
    said, runs = capsys.readouterr().err, record.mlflow_runs()
    assert "MLflow refused files/large.bin of trial 0 (2 MB): too large for the server" in said
    assert "will catch up" not in said and 429 in [request.status for request in proxy.requests]
    assert files_of(client, runs["trials"]["0"], "files") == {"files/a.txt", "files/z.txt"}
    assert {"best.pt", "report.html"} <= files_of(client, runs["run_id"])
    assert {run.info.status for run in client.search_runs([runs["experiment_id"]])} == {"FINISHED"}
    assert client.get_run(runs["trials"]["0"]).data.tags["not_uploaded.files"] == '["files/large.bin"]'

    proxy.max_bytes, proxy.throttle_every, proxy.requests = 10_000_000, None, []
    assert Mirror(Store(uri, "refused"), record).sync() == [] and uploaded(proxy) == ["large.bin"]
    assert "not_uploaded.files" not in client.get_run(runs["trials"]["0"]).data.tags


def test_a_gateways_refusal_in_json_holds_up_no_other_run(here, server, proxy, client):
    record, batches = rising(here, name="gateway", trials=2), itertools.count()
    proxy.refusal_body = b'{"message": "Request size limit exceeded"}'
    proxy.before = lambda method, path: path.endswith("log-batch") and next(batches) == 0 and 413
    store = Store(server.uri_for("ann", proxy), "gateway")
    with pytest.raises(RestException) as caught:
        Mirror(store, record).sync()
    assert explain(caught.value) == "a gateway answers: Request size limit exceeded"
    runs = record.mlflow_runs()
    assert "best.pt" in files_of(client, runs["trials"]["1"]) & files_of(client, runs["run_id"])

    assert Mirror(store, record).sync() == []
    assert [run.info.status for run in client.search_runs([runs["experiment_id"]])] == ["FINISHED"] * 3


def test_a_wrong_password_is_told_from_an_absent_server(server):
    with pytest.raises(Unreachable, match="401") as caught:
        Store(server.uri_for("ann").replace(server.PASSWORD, "wrong"), "any").check()
    assert caught.value.kind == "denied"


def test_a_trainables_first_call_waits_for_a_slow_answer(server, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    asked, slow = itertools.count(), MlflowClient(server.uri_for("admin", proxy))
    proxy.before = lambda method, path: next(asked) == 0 and time.sleep(1.1)
    assert first_contact(lambda: slow.get_experiment("0"), patient=True).name == "Default"


def test_a_slow_upload_holds_up_nothing_and_gets_time_for_its_size(here, server, proxy, client, monkeypatch):
    record, released = rising(here, name="slow", trials=2), threading.Event()
    (files := record.folder.trial(0).files).mkdir()
    (files / "large.bin").write_bytes(bytes(30_000_000))
    proxy.before = lambda method, path: path.endswith("large.bin") and released.wait(100)
    mirror = Mirror(Store(server.uri_for("ann", proxy), "slow"), record)
    try:
        wait_for(lambda: mirror.sync(last=False) or uploaded(proxy).count("best.pt") == 2)
        assert "large.bin" not in uploaded(proxy) and mirror.sync(last=False) == []
    finally:
        released.set()
    assert wait_for(lambda: mirror.sync(last=False))[0].kind == "refused"

    mirror.sync(last=False)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    proxy.before = lambda method, path: path.endswith("large.bin") and time.sleep(1.2)
    assert mirror.sync() == [] and uploaded(proxy).count("large.bin") == 2
    assert files_of(client, record.mlflow_runs()["trials"]["0"], "files") == {"files/large.bin"}


def test_without_the_right_to_delete_the_new_winner_arrives(here, server, client):
    store = Store(server.uri_for("ann"), "shared")
    experiment = client.create_experiment("shared")
    record = rising(here, trials=1)
    with pytest.raises(Exception, match="403"):
        Mirror(store, record).sync()
    server.let_ann_edit("experiment", experiment)
    assert Mirror(store, record).sync() == []

    record = rising(here, trials=2, resume="last")
    ((kind, what, cause),), runs = Mirror(store, record).sync(), record.mlflow_runs()
    assert (kind, cause) == ("undeleted", "this user lacks the right (403)") and ".pt of trial 0" in what
    assert saved_by(client.download_artifacts(runs["run_id"], "best.pt", str(here))) == "1/1"
    assert "best.pt" in json.loads(client.get_run(runs["trials"]["0"]).data.tags["not_deleted.checkpoints"])

    assert Mirror(Store(server.uri_for("admin"), "shared"), record).sync() == []
    assert "best.pt" not in files_of(client, runs["trials"]["0"])
    assert "not_deleted.checkpoints" not in client.get_run(runs["trials"]["0"]).data.tags


LOGS_ITSELF = """
    import mlflow

    def train(params, trial):
        model = trial.prepare(nn.Linear(1, 1))
        trial.keep(model=model)
        for epoch in trial.epochs():
            model(torch.ones(2, 1))
            for step in range(4):
                mlflow.log_metric("mine", step, step=4 * epoch + step)
            trial.report({"score": params["x"]})
        mlflow.set_tag("retries", os.environ.get("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLflow's"))
    """


def test_a_sweep_that_is_throttled_loses_nothing_and_registers_its_model(
    one_slot, here, server, proxy, client, capfd, monkeypatch
):
    client.create_registered_model("net", description="Theirs.")
    uri = server.uri_for("ann", proxy)
    space = write_project(here, LOGS_ITSELF, name="busy", trials=1, mlflow={"uri": uri, "register_as": "net"})
    with pytest.raises(tune.InputError, match=r"(?s)not take the model net.*403.*You need the right"):
        tune.run(space)
    assert not list(here.glob("sweeps/*/*"))

    server.let_ann_edit("registered_model", "net")
    asked = Counter()

    def limit(method, path):
        """Refuse every second request for each path, beginning with the first."""
        asked[path] += 1
        # MLflow 2 has no logged models.
        return 404 if "logged-models" in path else asked[path] % 2 and 429

    proxy.before = limit
    (trial,) = tune.run(space).trials
    printed = capfd.readouterr()
    assert trial.status == "completed" and "models:/net/1" in printed.out and not printed.err
    assert len(client.get_metric_history(trial.mlflow_run_id, "mine")) == 12
    assert client.get_run(trial.mlflow_run_id).data.tags["retries"] == "MLflow's"
    assert client.get_registered_model("net").description == "Theirs."

    proxy.before, record = lambda method, path: None, Record.as_it_stands(newest(here))
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert register(record, uri, "net") == "models:/net/1"
    with UnityCatalog(here / "catalog") as catalog:
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", catalog.uri)
        for name, message in {"net": "CATALOG.SCHEMA.net", "main.theirs.net": "CREATE MODEL"}.items():
            with pytest.raises(tune.InputError, match=message):
                check_registry(uri, name)
        for _ in range(2):
            check_registry(uri, "main.default.net")
            assert register(record, uri, "main.default.net") == "models:/main.default.net/1"
    assert (here / "catalog/0/MLmodel").exists()
    monkeypatch.undo()
