"""Starts Ray on a node, with MLflow on the head, and ends it all once the head's Ray is gone.

A cluster file puts `python -m tune.cluster.node` before its `ray start --head` and `ray start --address=`.
It is needed because `ray down` stops only Ray, and only on the head.
"""

import argparse
import contextlib
import hashlib
import importlib.metadata
import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import psutil
import yaml

from tune.cluster.autoscaling import launcher_file
from tune.cluster.network import AGENTS, address_towards, free_ports, gloo_settings
from tune.cluster.private_port import open_private_port
from tune.storage.layout import head_folder
from tune.system.mlflow_settings import LEAN_SERVER

Address = tuple[str, int]

DASHBOARD_PORT, MLFLOW_PORT = 8265, 5000
# In the home folder. It names the Python that has this package, which a plain login does not find.
PYTHON_FILE = ".warmsweep/python"
_SECONDS_FOR_MLFLOW = 300
_MLFLOW_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", **LEAN_SERVER}


def main() -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--address", default="")
    parser.add_argument("--port", type=int, default=6379)
    arguments, given = sys.argv[2:], parser.parse_known_args()[0]
    is_head, (host, _, port) = "--head" in arguments, given.address.partition(":")
    if sys.argv[1:3] != ["ray", "start"] or not (is_head or port.isdigit()):
        print(__doc__, file=sys.stderr)
        return 2
    head = ("127.0.0.1", given.port) if is_head else (socket.gethostbyname(host), int(port))
    # Named for the host, since the hosts of a lab often share their home folders.
    pid_file = Path.home() / ".warmsweep" / f"node-{socket.gethostname()}.json"
    supervisor, version = _running_supervisor(pid_file)
    ports = (given.port, DASHBOARD_PORT, MLFLOW_PORT) if is_head else ()
    if supervisor and is_head and version == _version() and all(map(_listens, ports)):
        print("Ray and MLflow are running, and nothing has changed. They are left as they are.")
        return 0
    if supervisor:
        _end_session(supervisor.pid)
    if taken := next(filter(_listens, ports), None):
        print(f"Port {taken} of the head is in use. End what listens there, such as another Ray.")
        return 1
    report, reporter = os.pipe()
    if os.fork() == 0:
        _supervise(is_head, head, arguments, pid_file, reporter)
    os.close(reporter)
    if os.read(report, 1):
        print("Ray and MLflow are running." if is_head else "Ray is running.")
        return 0
    print(pid_file.with_suffix(".log").read_text(errors="replace")[-4000:])
    return 1


def _supervise(is_head: bool, head: Address, arguments: list[str], pid_file: Path, reporter: int) -> NoReturn:
    """Start Ray and MLflow, and end them once the head is gone.

    All that it starts stays in its session, by which it can be found and ended.
    """
    os.setsid()
    # Not in the home folder, whose path may be too long for a socket, or on NFS.
    private = Path(tempfile.mkdtemp(prefix="warmsweep-node-", dir="/tmp"))
    try:
        pid_file.parent.mkdir(exist_ok=True)
        with pid_file.with_suffix(".log").open("w") as log, Path(os.devnull).open() as nothing:
            for descriptor, file in enumerate([nothing, log, log]):
                os.dup2(file.fileno(), descriptor)
        born = psutil.Process().create_time()
        pid_file.write_text(json.dumps({"pid": os.getpid(), "born": born, "version": is_head and _version()}))
        if is_head:
            (Path.home() / PYTHON_FILE).write_text(sys.executable)
        mlflow = _start_mlflow(private / "socket") if is_head else None
        _start_ray(arguments, _head_address() if is_head else address_towards(head[0]))
        deadline = time.monotonic() + _SECONDS_FOR_MLFLOW
        while mlflow and not (private / "socket").exists():
            if mlflow.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("MLflow did not start.")
            time.sleep(0.2)
        if mlflow:
            open_private_port(MLFLOW_PORT, private / "socket")
        with contextlib.suppress(BrokenPipeError):  # the login was cut meanwhile
            os.write(reporter, b".")
        while not _refuses(head):
            time.sleep(1)
    except Exception as error:
        print(error, flush=True)
    finally:
        _end_session(os.getpid())
        shutil.rmtree(private, ignore_errors=True)
        os._exit(0)


def _start_ray(arguments: list[str], address: str | None) -> None:
    # Ray's launcher sets this for its own commands, and every trial would inherit it.
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONWARNINGS"}
    if "--head" in arguments:
        settings.setdefault("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{MLFLOW_PORT}")
    settings = gloo_settings(address) | settings
    # Before the user's arguments, which may name another.
    own = [f"--node-ip-address={address}"] if address else []
    # Left to choose their own, Ray's agents get 15 s to do so, which a busy node can miss.
    ports = [f"--{name}-port={port}" for name, port in zip(AGENTS, free_ports(len(AGENTS)), strict=True)]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", *own, *ports, *arguments[1:]]
    subprocess.run(command, env=settings, check=True)


def _start_mlflow(address: Path) -> subprocess.Popen[bytes]:
    folder = head_folder("mlflow")
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "mlflow", "server"]
    stores = [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/files"]
    quiet = ["--workers=1", f"--uvicorn-opts=--uds {address} --no-access-log"]
    return subprocess.Popen([*command, *stores, *quiet], cwd=folder, env=os.environ | _MLFLOW_SETTINGS)


def _head_address() -> str | None:
    """The one that workers are given. For a name, or in a cloud, the one that this login came to."""
    written = yaml.safe_load(launcher_file().read_bytes())["provider"].get("head_ip")
    for address in [written, *os.environ.get("SSH_CONNECTION", "").split()[2:3]]:
        with contextlib.suppress(ValueError):
            if not ipaddress.IPv4Address(address).is_loopback:
                return str(address)
    return None


def _version() -> str:
    """Changes with anything that calls for a restart: the cluster file, the token, Ray or this package."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    files = [launcher_file(), Path.home() / ".ray/auth_token", *sources]
    contents = [importlib.metadata.version("ray").encode(), *(f.read_bytes() for f in files if f.exists())]
    return hashlib.sha256(b"".join(contents)).hexdigest()


def _running_supervisor(pid_file: Path) -> tuple[psutil.Process | None, str | None]:
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        noted = json.loads(pid_file.read_text())
        supervisor = psutil.Process(noted["pid"])
        # The pid may be another process's by now. A creation time moves a little when the clock is set.
        if abs(supervisor.create_time() - noted["born"]) < 5:
            return supervisor, noted["version"]
    return None, None


def _end_session(session: int) -> None:
    for kind in (signal.SIGTERM, signal.SIGKILL):
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == session and process.pid != os.getpid():
                    process.send_signal(kind)
                    members.append(process)
        psutil.wait_procs(members, timeout=5)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _refuses(head: Address) -> bool:
    """Whether the head refuses connections, and so was stopped.

    One that is only unreachable may come back.
    """
    try:
        socket.create_connection(head, timeout=5).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


if __name__ == "__main__":
    sys.exit(main())
