"""Real servers on loopback: MLflow, which a test can kill and start again, S3 and PostgreSQL."""

import http.client
import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import requests

from tests.sweeps import wait_for

_RESERVED = []


def reserved_port():
    """A port that refuses connections until a server listens there, and that the system gives to no other.

    A port that was merely free could be given out again, before its server starts or while it is down.
    """
    _RESERVED.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as servers do, so they may share it
    holder.bind(("", 0))
    return holder.getsockname()[1]


class MlflowServer:
    def __init__(self, folder, command=None, env=()):
        """`command` is one that takes `--port`, in place of a server on the folder's mlflow.db."""
        store = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
        self._command = command or [sys.executable, "-m", "mlflow", "server", "--workers", "1", *store]
        self._folder, self._port, self._process = folder, reserved_port(), None
        self.uri, self._env = f"http://127.0.0.1:{self._port}", os.environ | dict(env)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        with (self._folder / "server.txt").open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, "--port", str(self._port)],
                cwd=self._folder, env=self._env | lean, stdout=log, stderr=log, process_group=0,
            )  # fmt: skip
        wait_for(self._answers, timeout=300)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "server.txt").read_text()
        with suppress(OSError), urllib.request.urlopen(f"{self.uri}/health", timeout=5):
            return True
        return False


class MlflowWithUsers(MlflowServer):
    """With basic authentication. `admin` may do anything, and `ann` read what is not hers."""

    PASSWORD = "secret-in-the-url"

    def __init__(self, folder):
        settings = {"default_permission": "READ", "database_uri": f"sqlite:///{folder}/users.db"}
        settings |= {"admin_username": "admin", "auth_cache_ttl_seconds": 3600}  # hashing is slow
        (folder / "auth.ini").write_text("[mlflow]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        env = {"MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"), "MLFLOW_FLASK_SERVER_SECRET_KEY": "any"}
        super().__init__(folder, env=env | {"MLFLOW_AUTH_ADMIN_PASSWORD": self.PASSWORD})
        self._command += ["--app-name", "basic-auth"]
        self.folder = folder

    def __enter__(self):
        super().__enter__()
        self._as_admin("2.0/mlflow/users/create", username="ann", password=self.PASSWORD)
        return self

    def uri_for(self, user, through=None):
        return (through.url if through else self.uri).replace("//", f"//{user}:{self.PASSWORD}@")

    def let_ann_edit(self, kind, name):
        grant = {"resource_type": kind, "resource_id": name, "permission": "EDIT"}
        self._as_admin("3.0/mlflow/users/permissions/grant", username="ann", **grant)

    def _as_admin(self, path, **fields):
        requests.post(f"{self.uri_for('admin')}/api/{path}", json=fields).raise_for_status()


class _OnAThread(ThreadingHTTPServer):
    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class UnityCatalog(_OnAThread):
    """A stand-in for Unity Catalog's open-source server: its models' API, in the schema main.default.

    As there, a version keeps no tags.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Catalog)
        self.uri, self.folder, self.models = f"uc:http://127.0.0.1:{self.server_port}", folder, {}

    def answer(self, method, words, body):
        """`words` are those of the path after `models`."""
        name = words[0] if method != "POST" else f"{body['catalog_name']}.{body['schema_name']}."
        if not name.startswith("main.default."):
            return 403, {"error_code": "PERMISSION_DENIED", "message": "Access denied."}
        if method == "POST" and not words:
            if name + body["name"] in self.models:
                return 409, {"error_code": "ALREADY_EXISTS", "message": "Model already exists."}
            self.models[name + body["name"]] = []
            return 200, body
        if (versions := self.models.get(name + body.get("model_name", ""))) is None:
            return 404, {"error_code": "NOT_FOUND", "message": "Registered model not found."}
        if method == "POST":
            made = {"version": len(versions) + 1, "status": "PENDING_REGISTRATION"}
            versions.append(body | made | {"storage_location": (self.folder / str(len(versions))).as_uri()})
            return 200, versions[-1]
        if len(words) < 3:
            return 200, {"model_versions": versions} if words[1:] else {"name": name.rpartition(".")[-1]}
        if words[-1] == "finalize":
            versions[int(words[2]) - 1]["status"] = "READY"
        return 200, versions[int(words[2]) - 1]


class _Catalog(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, fields = self.server.answer(self.command, self.path.partition("?")[0].split("/")[5:], body)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())

    do_GET = do_POST = do_PATCH = answer


class _Server:
    """A program from outside Python, with its files in `folder`."""

    def _run(self, command, ready, **options):
        log = self.folder / "server.txt"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                command, cwd=self.folder, stdout=output, stderr=output, process_group=0, **options
            )

        def answers():
            assert self._process.poll() is None, log.read_text()
            with suppress(OSError):
                return ready()

        try:
            wait_for(answers, timeout=300)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.send_signal(self._STOP)
        self._process.wait()


class S3Server(_Server):
    """seaweedfs, with the bucket `results`. The key `writer` may do anything, and `reader` only read."""

    _STOP = signal.SIGKILL

    def __init__(self, folder):
        self.folder, self._port = folder, reserved_port()
        self._weed = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs", "bin"))
        if not self._weed:
            pytest.skip("needs the program weed, from conda-forge's seaweedfs")

    def environment(self, key):
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}"}
        return endpoint | {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": f"{key}-secret"}

    def __enter__(self):
        from pyarrow.fs import S3FileSystem

        rights = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
        identities = [
            {
                "name": key,
                "credentials": [{"accessKey": key, "secretKey": f"{key}-secret"}],
                "actions": actions,
            }
            for key, actions in rights.items()
        ]
        (self.folder / "keys.json").write_text(json.dumps({"identities": identities}))
        ports = {"s3.port": self._port, "s3.port.grpc": reserved_port(), "s3.port.iceberg": 0}
        for part in ("master", "volume", "filer"):
            ports |= {f"{part}.port": reserved_port(), f"{part}.port.grpc": reserved_port()}
        options = {"dir": ".", "ip": "127.0.0.1", "s3": "true", "s3.config": "keys.json", **ports}
        options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 100, "volume.max": 100}
        options |= {"master.peers": "none", "s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
        self.files = S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{self._port}", region="us-east-1",
            access_key="writer", secret_key="writer-secret", allow_bucket_creation=True,
        )  # fmt: skip

        def takes_a_file():
            socket.create_connection(("127.0.0.1", self._port)).close()
            self.files.create_dir("results")
            with self.files.open_output_stream("results/ready") as file:
                return file.write(b".")

        return self._run([self._weed, "server", *(f"-{k}={v}" for k, v in options.items())], takes_a_file)


class Proxy(_OnAThread):
    """Stands before a server, and delays, limits or refuses requests. A setting may change at any time.

    - `delay`: seconds added to every request.
    - `bytes_per_second`: how fast the body of each request is taken in.
    - `max_bytes`: a larger body gets a 413.
    - `throttle_every`: every so-manyth request gets a 429.
    - `before(method, path)` may hold a request, or refuse it: by returning a status, or True for 403.
    - `after(method, path)` is called once the server has answered, and before the client hears of it.

    `requests` lists those that were answered.
    """

    request_queue_size, refusal_body = 128, b""

    def __init__(self, url, *, delay=0, bytes_per_second=math.inf, max_bytes=math.inf, throttle_every=None):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target, self.url = url.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.delay, self.bytes_per_second = delay, bytes_per_second
        self.max_bytes, self.throttle_every = max_bytes, throttle_every
        self.before = self.after = lambda method, path: None
        self.requests, self._numbers = [], itertools.count(1)

    def refusal(self, method, path, size):
        """The status that refuses this request, if any."""
        if self.throttle_every and next(self._numbers) % self.throttle_every == 0:
            return 429
        if size > self.max_bytes:
            return 413
        status = self.before(method, path)
        return 403 if status is True else status

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A client may give up, and a server be down.
            super().handle_error(request, client_address)


class Request(NamedTuple):
    method: str
    path: str
    size: int
    status: int


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server
        with tempfile.SpooledTemporaryFile(2**22) as body:
            for piece in self._body():
                body.write(piece)
                time.sleep(len(piece) / proxy.bytes_per_second)
            size = body.tell()
            body.seek(0)
            time.sleep(proxy.delay)
            status, answer = proxy.refusal(self.command, self.path, size), proxy.refusal_body
            headers = [("Content-Length", str(len(answer)))]
            if not status:
                status, headers, answer = self._ask_server(body if size else b"")
                proxy.after(self.command, self.path)
        proxy.requests.append(Request(self.command, self.path, size, status))
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer)

    def _ask_server(self, body):
        with closing(http.client.HTTPConnection(self.server.target, blocksize=2**16)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            answer = response.read()
        headers = [pair for pair in response.getheaders() if pair[0].lower() != "transfer-encoding"]
        if not response.getheader("Content-Length"):
            headers.append(("Content-Length", str(len(answer))))
        return response.status, headers, answer

    def _body(self):
        """As it came, with the framing of its chunks."""
        yield from self._pieces(int(self.headers.get("Content-Length", 0)))
        more = self.headers["Transfer-Encoding"] == "chunked"
        while more:
            yield (line := self.rfile.readline())
            yield from self._pieces((more := int(line or b"0", 16)) + 2)

    def _pieces(self, size):
        while size:
            if not (piece := self.rfile.read(min(size, 2**16))):
                raise ConnectionResetError
            size -= len(piece)
            yield piece

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = forward


class Postgres(_Server):
    _STOP = signal.SIGQUIT

    def __init__(self):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not found:
            pytest.skip("needs the PostgreSQL server")
        self._programs, self._port = Path(found).resolve().parent, reserved_port()
        self.uri = f"postgresql+psycopg2://tester:not-so-secret@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        # It refuses to run as root, and another user cannot reach pytest's folders.
        self.folder, user = Path(tempfile.mkdtemp()), "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self.folder, user)
        (self.folder / "password").write_text("not-so-secret")
        setup = ["-D", "data", "-U", "tester", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", *setup], cwd=self.folder, user=user, check=True, capture_output=True
        )
        settings = ["-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-F"]
        probe = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self._port)]
        return self._run(
            [self._programs / "postgres", *settings], lambda: not subprocess.call(probe), user=user
        )

    def __exit__(self, *_):
        super().__exit__()
        shutil.rmtree(self.folder)
