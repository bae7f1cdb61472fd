import torch
from mlflow import MlflowClient

import tune
from tests.servers import Postgres


def test_a_sweep_is_tracked_in_postgresql_and_its_password_is_stored_nowhere(one_slot, here, capfd):
    with Postgres() as database:
        result = tune.run("lr.yaml", trials=4, epochs=3, concurrency=1, mlflow={"uri": database.uri})
        client = MlflowClient(database.uri)
        parent = client.get_run(result.mlflow_run_id)
        assert (parent.info.status, parent.data.metrics["score"]) == ("FINISHED", result.best.score)
        for trial in result.trials:
            history = client.get_metric_history(trial.mlflow_run_id, "val/accuracy")
            assert {point.step: point.value for point in history} == trial.curves["val/accuracy"]
        checkpoint = client.download_artifacts(result.mlflow_run_id, "best.pt", str(here))
    assert torch.load(checkpoint)["trial"]["epoch"] == result.best.best_epoch
    written = [path.read_bytes() for path in here.rglob("*") if path.is_file()]
    assert not any(b"not-so-secret" in text for text in [*written, *map(str.encode, capfd.readouterr())])
