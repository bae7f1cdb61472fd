"""A real MLflow server on loopback, which a test can kill and start again."""

import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

from tests.sweeps import wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MlflowServer:
    def __init__(self, folder):
        self._folder, self._port, self._process = folder, free_port(), None
        self.uri = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(self._port)]
        lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        with (self._folder / "server.txt").open("a") as log:
            self._process = subprocess.Popen(
                [*command, "--backend-store-uri", f"sqlite:///{self._folder}/mlflow.db"],
                cwd=self._folder, env=os.environ | lean, stdout=log, stderr=log, process_group=0,
            )  # fmt: skip
        wait_for(self._answers, timeout=300)

    def send(self, kind):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, kind)

    def kill(self):
        self.send(signal.SIGKILL)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "server.txt").read_text()
        with suppress(OSError), urllib.request.urlopen(f"{self.uri}/health", timeout=5):
            return True
        return False
