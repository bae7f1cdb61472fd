"""Ray's undocumented settings and files, for the nodes that this project starts. It does not import Ray."""

import os
import socket
import stat
import sys
from pathlib import Path

EMBEDDED_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Nobody reads these metrics and task events, and no task could use a worker started in advance.
    "RAY_enable_metrics_collection": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# Despite its name, this makes Ray listen on loopback alone on any system. It is read on import.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LISTENING = "0A"


def last_started_cluster() -> str | None:
    """The address that `ray start` left in a file. `ray.init("auto")` would wait long for a dead one.

    Anyone can write in its folder, and a Ray that is joined gets the user's token. So the file must be the
    user's own, and nobody else may have taken the port since.
    """
    temp = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        # Without a wait, should it be a pipe.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(Path(temp, "ray", "ray_current_cluster"), flags), errors="replace") as file:
            status = os.fstat(file.fileno())
            address = file.read().strip() if status.st_uid == os.getuid() else ""
    except OSError:
        return None
    is_private = not status.st_mode & stat.S_IWOTH
    return address if address and is_private and _listeners(address) <= {os.getuid()} else None


def _listeners(address: str) -> set[int]:
    """The users who listen at an address of this machine. Only Linux tells."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_server(
            (host.strip("[]"), 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
        tables = Path("/proc/net").glob("tcp*")
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return {int(row[7]) for row in rows if row[3] == _LISTENING and row[1].endswith(f":{int(port):04X}")}
    except (OSError, ValueError):  # it is another machine's
        return set()


def launcher_file() -> Path:
    """The cluster file, as `ray up` leaves it on the head. No public call says which nodes may yet join."""
    return Path.home() / "ray_bootstrap_config.yaml"


def is_under_kuberay() -> bool:
    """Whether KubeRay started this node. It sets this variable in each of its containers."""
    return "KUBERAY_GEN_RAY_START_CMD" in os.environ
