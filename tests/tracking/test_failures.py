"""What MLflow's errors mean, for each way in which its client words a status."""

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import RestException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tests.servers import Proxy, reserved_port
from tune.system.mlflow_settings import client_environment, is_busy
from tune.tracking.failures import explain, is_refusal

pytestmark = pytest.mark.slow


def errors(url):
    files = get_artifact_repository("mlflow-artifacts:/1", url)
    for call in lambda: MlflowClient(url).get_experiment("1"), lambda: files.log_artifact(__file__):
        with pytest.raises(Exception) as caught:
            call()
        yield caught.value


@pytest.mark.parametrize("retries", ["0", "1"])
def test_a_refusal_is_told_from_a_busy_or_absent_server(monkeypatch, retries):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", retries)
    assert client_environment()["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == retries
    absent = f"http://127.0.0.1:{reserved_port()}"
    for error in errors(absent):
        assert (explain(error), is_busy(error), is_refusal(error)) == ("nothing answers there", False, False)
    with Proxy(absent) as proxy:
        for status in 401, 403, 404, 413, 429, 503:
            proxy.before = lambda method, path, status=status: status
            for error in errors(proxy.url):
                assert str(status) in explain(error) and "http" not in explain(error)
                assert is_busy(error) == (status in (429, 503)) != is_refusal(error)


def test_mlflows_own_answers_keep_their_words():
    limited, denied = (
        RestException({"error_code": code, "message": "Why."})
        for code in ("REQUEST_LIMIT_EXCEEDED", "PERMISSION_DENIED")
    )
    assert is_busy(limited) and is_refusal(denied) and explain(denied) == "PERMISSION_DENIED: Why"
