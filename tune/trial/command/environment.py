"""The environment variables of a command: its share of the machine, and torchrun's with several workers."""

import os
import socket
import sys
import uuid
from pathlib import Path
from typing import Any

import yaml

from tune.protocol import Job
from tune.storage.layout import cache_root
from tune.trial.porting import TORCHRUN_VARIABLES
from tune.trial.trial import Trial


def variables_for(trial: Trial, job: Job) -> dict[str, str]:
    """Every rank must call it."""
    assert job.command is not None
    variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(job.threads)) | dict(os.environ)
    variables["PYTHONUNBUFFERED"] = "1"
    # As if this environment were activated, so that a shell script finds the same python.
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if layers := [entry for entry in sys.path if Path(entry).is_relative_to(cache_root() / "packages")]:
        # Those of runtime.pip.
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*layers, variables.get("PYTHONPATH")]))
    variables.pop("ACCELERATE_TORCH_DEVICE", None)  # the worker's, which counts its GPUs differently
    if trial.device.type == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if trial.world_size > 1:
        return variables | _rendezvous(trial)
    if trial.device.type == "cuda":
        first, visible = trial.device.index or 0, variables.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [*map(str, range(first + job.command.gpus))]
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first : first + job.command.gpus])
    return {name: value for name, value in variables.items() if name not in TORCHRUN_VARIABLES}


def wandb_variables(params: dict[str, Any], scratch: Path) -> dict[str, str]:
    """Hands the parameters to `wandb.init` as W&B's agent does, so that they override the script's own."""
    path = scratch / "wandb.yaml"
    path.write_text(yaml.safe_dump({name: {"value": value} for name, value in params.items()}))
    return {"WANDB_SWEEP_PARAM_PATH": str(path)}


def _rendezvous(trial: Trial) -> dict[str, str]:
    """Ray has set the ranks, and shows each worker the trial's GPUs on its node. Its port is taken."""
    address, port = os.environ.get("MASTER_ADDR", "127.0.0.1"), 0
    if trial.rank == 0:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
            port = probe.getsockname()[1]
    address, port, run = trial.gather((address, port, uuid.uuid4().hex))[0]
    return {
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "GROUP_RANK": os.environ.get("NODE_RANK", "0"),
        "ROLE_RANK": str(trial.rank),
        "ROLE_WORLD_SIZE": str(trial.world_size),
        "TORCHELASTIC_RUN_ID": run,
    }
