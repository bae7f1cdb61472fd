"""Runs Ray on one node of a Slurm job, on the job's share of it, for as long as its input stays open."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from tune.cluster.network import AGENTS, address_towards, free_ports, gloo_settings, refusing_proxy
from tune.cluster.ray_compat import EMBEDDED_SETTINGS, last_started_cluster
from tune.cluster.slurm.job import Share, current_job
from tune.system.environment import Environment, set_environment
from tune.system.process import exit_with_children, remove_at_exit, temporary_folder

REPLY = "warmsweep-node "
# Only files in transit pass through Ray's object store, and it counts against the job's memory.
_SMALLEST_STORE, _LARGEST_STORE = 100 * 2**20, 2 * 2**30
_PORTS = (*AGENTS, "dashboard-agent-listen")


def object_store_bytes(share: Share) -> int:
    memory = share.memory or psutil.virtual_memory().total * share.cpus // (psutil.cpu_count() or 1)
    return min(max(memory // 10, _SMALLEST_STORE), _LARGEST_STORE)


def share_settings(share: Share) -> Environment:
    """Where Slurm does not fence devices off, a job with no GPU would see those of other jobs."""
    return {} if share.gpus else {"CUDA_VISIBLE_DEVICES": ""}


def private_settings(folder: Path, token: str) -> Environment:
    """Makes Ray keep its files in a private folder, and ask for this token."""
    (folder / "token").write_text(token)
    auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": str(folder / "token")}
    return {"RAY_TMPDIR": str(folder), **auth}


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: exit_with_children(0))
    # `sbatch --signal` sends these to every step. Ray's processes inherit that they are ignored.
    for kind in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(kind, signal.SIG_IGN)
    job = current_job()
    assert job is not None
    _reply(driver=os.environ["SLURM_LAUNCH_NODE_IPADDR"])
    if not (line := sys.stdin.readline()):
        return
    threading.Thread(target=_end_with_input, daemon=True).start()
    with temporary_folder(for_sockets=True) as folder, refusing_proxy() as proxy:
        set_environment({"http_proxy": proxy, "no_proxy": None})
        code = _run_ray(job.share, Path(folder), **json.loads(line))
        exit_with_children(code)


def _run_ray(share: Share, folder: Path, token: str, scratch: str, head: str, port: int | None) -> int:
    """With no `port`, this node is the head."""
    # Workers write to the path of the driver's scratch folder. If it is there already, it is the driver's.
    with contextlib.suppress(OSError):
        Path(scratch).mkdir(mode=0o700, parents=True)
        remove_at_exit(scratch)
    own = head if port is None else address_towards(head)
    set_environment({**EMBEDDED_SETTINGS, **private_settings(folder, token), **share_settings(share)})
    os.environ.update(gloo_settings(own) | os.environ)
    names = _PORTS if port else (*_PORTS, "ray-client-server")
    spare, *ports = free_ports(len(names) + 1)
    options = [f"--address={head}:{port}"] if port else ["--head", f"--port={spare}", "--include-dashboard=0"]
    options += [f"--{name}-port={number}" for name, number in zip(names, ports, strict=True)]
    options += ["--min-worker-port=0", "--max-worker-port=0", "--include-log-monitor=0"]
    options += [f"--node-ip-address={own}", f"--temp-dir={folder}/ray"]
    options += [f"--num-cpus={share.cpus}", f"--num-gpus={share.gpus}"]
    options += [f"--object-store-memory={object_store_bytes(share)}"]
    options += [f"--memory={share.memory}"] if share.memory else []
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *options]
    ray = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    while ray.poll() is None:
        if last_started_cluster():
            _reply(head=head, port=port or spare, folder=str(folder))
            break
        time.sleep(0.1)
    return ray.wait()


def _end_with_input() -> None:
    sys.stdin.read()
    exit_with_children(0)


def _reply(**fields: Any) -> None:
    print(f"\n{REPLY}{json.dumps(fields)}", flush=True)


if __name__ == "__main__":
    main()
