"""The writer's process, against stores that are new, wrong, frozen or gone."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

import tune
from tests.servers import MlflowServer, free_port
from tests.sweeps import Command, journal, newest, summary, wait_for, write_project

pytestmark = pytest.mark.slow

GATED = """
    def train(params, trial):
        trial.keep(model=nn.Linear(1, 1))
        for epoch in trial.epochs():
            while epoch == 2 and not Path("go").exists():
                time.sleep(0.05)
            trial.report({"score": params["x"], "loss": 1 / epoch})
    """


def test_two_sweeps_start_at_once_on_a_new_store(here):
    write_project(here, GATED, epochs=1, mlflow=True)
    for command in [Command("train", "space=space.yaml", cwd=here) for _ in range(2)]:
        command.finish()
    runs = MlflowClient(f"sqlite:///{here}/mlflow.db").search_runs(["1"])
    assert [run.info.status for run in runs] == ["FINISHED"] * 4


def test_a_wrong_uri_is_said_before_any_training(shared_ray, here):
    space = write_project(here, GATED)
    wrong = {
        f"http://127.0.0.1:{free_port()}": "nothing answers there",
        "localhost:5000": "neither a server nor",
    }
    for uri, message in wrong.items():
        with pytest.raises(tune.InputError, match=message):
            tune.run(space, mlflow={"uri": uri})
    assert not list(here.glob("sweeps/*/*"))


def test_a_frozen_server_holds_nothing_up_and_is_caught_up_later(shared_ray, here, store, capfd, monkeypatch):
    secrets = {"MLFLOW_TRACKING_TOKEN": "token-secret", "MLFLOW_HTTP_REQUEST_TIMEOUT": "5"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    with MlflowServer(here) as server, ThreadPoolExecutor() as threads:
        uri, client = server.uri.replace("//", "//ann:url-secret@"), MlflowClient(server.uri)
        space = write_project(here, GATED, asha=False, concurrency=1)

        def freeze_in_mid_sweep():
            try:
                wait_for(lambda: journal(here, "trained"), timeout=300)
                wait_for(lambda: client.search_runs(["1"], "metrics.loss = 1 and status = 'RUNNING'"))
                server.send(signal.SIGSTOP)
                time.sleep(0.1)
            finally:
                (here / "go").touch()

        freezing = threads.submit(freeze_in_mid_sweep)
        result = tune.run(space, mlflow={"uri": uri})
        freezing.result()
        assert [trial.epochs for trial in result.trials] == [3] * 4
        printed = "".join(capfd.readouterr())
        assert "python -m tune.report sweep=" in printed

        server.send(signal.SIGCONT)
        assert (
            "is not stored with the sweep"
            in Command("report", f"sweep={newest(here)}", cwd=here).finish(1).output
        )
        env = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_TIMEOUT": "60"}
        printed += Command("report", f"sweep={newest(here)}", cwd=here, env=env).finish().output
        runs = client.search_runs(["1"])
        assert [run.info.status for run in runs] == ["FINISHED"] * 5
        for trial in summary(here)["trials"]:
            assert sorted(m.step for m in client.get_metric_history(trial["mlflow_run_id"], "loss")) == [
                1,
                2,
                3,
            ]
        fetched = client.download_artifacts(summary(here)["mlflow_run_id"], "best.pt", str(here))
        assert open(fetched, "rb").read() == result.best.checkpoint.read_bytes()  # noqa: SIM115, PTH123

    written = b"".join(path.read_bytes() for path in here.rglob("*") if path.is_file()) + printed.encode()
    assert b"ann:***@" in written and b"url-secret" not in written and b"token-secret" not in written
