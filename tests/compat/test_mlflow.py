"""A trainable's own MLflow calls."""

import os
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

import tune
from tests.harness import resume, run_trial
from tests.script.projects import files_in
from tests.servers import reserved_port
from tests.sweeps import write_project
from tune.protocol.job import RunAddress


def test_they_land_on_the_trials_run_also_across_a_promotion(shared_ray, here, store, capfd):
    code = """
        import mlflow
        from mlflow import log_metric

        mlflow.set_tracking_uri("sqlite:///my-own.db")
        experiment = mlflow.set_experiment("my own").experiment_id

        def train(params, trial):
            model = nn.Linear(1, 1)
            trial.keep(model=model, optimizer=torch.optim.SGD(model.parameters()))
            with mlflow.start_run(experiment_id=experiment, run_name="mine", tags={"team": "vision"}) as run:
                mlflow.log_params({"x": "another spelling", "extra": trial.number})
                mlflow.log_param("extra", "a second value")
                for epoch in trial.epochs():
                    log_metric("mine", trial.number, step=epoch)
                    trial.report({"score": params["x"]})
                mlflow.log_text(run.info.run_id, "note.txt")
            mlflow.end_run()
            if trial.number == 1:
                with mlflow.start_run(nested=True):
                    mlflow.log_param("x", "inner")
            mlflow.set_tag("after", "the end")
        """
    first = [{"x": 0.9}, {"x": 0.1}]
    result = tune.run(write_project(here, code, trials=2, first_trials=first, concurrency=1, mlflow=True))

    client = MlflowClient(store)
    assert [trial.epochs for trial in result.trials] == [3, 1] and not capfd.readouterr().err
    for trial in result.trials:
        run = client.get_run(trial.mlflow_run_id)
        history = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "mine")]
        assert history == [(epoch, trial.number) for epoch in range(1, trial.epochs + 1)]
        assert run.data.params == {"x": str(trial.params["x"]), "extra": str(trial.number)}
        assert (run.info.status, run.info.run_name) == ("FINISHED", f"trial {trial.number}")
        assert run.data.tags.items() >= {"team": "vision", "after": "the end"}.items()
        assert "note.txt" in [file.path for file in client.list_artifacts(run.info.run_id)]
    runs = client.search_runs([run.info.experiment_id])
    (inner,) = [run for run in runs if run.data.params == {"x": "inner"}]
    assert len(runs) == 4 and inner.data.tags["mlflow.parentRunId"] == result.trials[1].mlflow_run_id
    assert not (here / "my-own.db").exists()


def logging_loop(params, trial):
    import mlflow

    trial.keep(model=torch.nn.Linear(1, 1))
    with mlflow.start_run():
        mlflow.log_params({"kept": 1, "login": os.environ["MY_TOKEN"]})
        for epoch in trial.epochs():
            mlflow.log_metric("mine", epoch / 2, step=epoch)
            mlflow.log_text(f"epoch {epoch}", f"{epoch}.txt")
            trial.report({"score": 1})


def test_with_no_mlflow_they_are_dropped_with_one_warning(here, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "made-up-1")
    run = run_trial(logging_loop, here)
    (warning,) = run.warnings
    assert "not tracked" in warning and len(run.epochs) == 3 and not [*here.rglob("mlruns")]


@pytest.mark.parametrize("store", ["closed port", "file on another machine"])
def test_out_of_reach_none_is_lost_also_across_a_resume(here, store, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "made-up-1")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    closed = f"http://me:secret@127.0.0.1:{reserved_port()}"
    address = RunAddress(closed if store == "closed port" else f"sqlite:///{here}/absent.db", "name", "id", 0)
    first = run_trial(logging_loop, here, halt_after=2, mlflow=address, compares_variables=True)
    second = resume(logging_loop, first, mlflow=address, compares_variables=True)
    (warning,) = first.warnings
    assert "cannot reach MLflow" in warning and "secret" not in warning and not [*here.glob("*.db")]
    assert first.steps + second.steps == [("mine", epoch, epoch / 2) for epoch in (1, 2, 3)]
    assert sorted(path.read_text() for path in here.glob("files/**/?.txt")) == [
        "epoch 1",
        "epoch 2",
        "epoch 3",
    ]
    client = MlflowClient((here / "files/mlruns").as_uri())
    runs = client.search_runs([client.get_experiment_by_name("name").experiment_id])
    assert [run.data.params for run in runs] == [{"kept": "1", "login": "***"}] * 2


def test_a_file_with_a_credential_is_not_sent_and_the_rest_of_its_folder_is(here, monkeypatch):
    def train(params, trial):
        import mlflow

        Path("out/inner").mkdir(parents=True)
        Path("out/inner/args.json").write_text(os.environ["MY_TOKEN"])
        Path("out/inner/plot.txt").write_text("plot")
        mlflow.log_artifact("out/inner/args.json")
        mlflow.log_artifact("out/inner/plot.txt", "one")
        mlflow.log_artifact("out", artifact_path="whole")
        mlflow.MlflowClient().log_artifacts(mlflow.active_run().info.run_id, "out", "contents")
        mlflow.log_artifacts(local_dir="out", artifact_path="contents")
        trial.report({"score": 1})

    monkeypatch.setenv("MY_TOKEN", "made-up-1")
    run = run_trial(train, here, mlflow=RunAddress(f"sqlite:///{here}/absent.db", "name", "id", 0))
    (artifacts,) = here.glob("files/mlruns/*/*/artifacts")
    names = "one/plot.txt", "whole/out/inner/plot.txt", "contents/inner/plot.txt"
    assert files_in(artifacts) == dict.fromkeys(names, "plot")
    assert "args.json holds a credential, so it is not sent to MLflow." in run.warnings
