"""Ray's undocumented settings and files, for the nodes that this project starts. It does not import Ray."""

import os
import sys
from pathlib import Path

EMBEDDED_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Nobody reads these metrics and task events, and no task could use a worker started in advance.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# Despite its name, this makes Ray listen on loopback alone on any system. It is read on import.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def last_started_cluster() -> str | None:
    """The address that `ray start` left in a file. `ray.init("auto")` would wait long for a dead one."""
    temp = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        return Path(temp, "ray", "ray_current_cluster").read_text().strip()
    except OSError:
        return None


def launcher_file() -> Path:
    """The cluster file, as `ray up` leaves it on the head. No public call says which nodes may yet join."""
    return Path.home() / "ray_bootstrap_config.yaml"


def is_under_kuberay() -> bool:
    """Whether KubeRay started this node. It sets this variable in each of its containers."""
    return "KUBERAY_GEN_RAY_START_CMD" in os.environ
