"""A trainable's own MLflow calls."""

import socket

import pytest
from mlflow import MlflowClient

import tune
from tests.harness import run_trial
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


@pytest.mark.parametrize("store", ["off", "closed port", "file on another machine"])
def test_out_of_reach_they_are_dropped_with_one_warning(here, store):
    import mlflow

    def train(params, trial):
        with mlflow.start_run() as run:
            for epoch in trial.epochs():
                mlflow.log_metric("mine", epoch)
                trial.report({"score": len(run.info.run_id)})

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"
        uri = port if store == "closed port" else f"sqlite:///{here}/absent.db"
        run = run_trial(train, here, mlflow=None if store == "off" else RunAddress(uri, "name", "id", 0))
    (warning,) = run.warnings
    assert ("not tracked" if store == "off" else "cannot reach MLflow") in warning and "secret" not in warning
    assert len(run.epochs) == 3 and not list(here.glob("*.db"))
