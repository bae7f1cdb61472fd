"""The environment variables of a command: its share of the machine, and torchrun's with several workers."""

import contextlib
import os
import re
import site
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import yaml

from tune.distributed.context import TORCHRUN_VARIABLES, DistContext, open_store
from tune.protocol.job import Job
from tune.script.workspace import Workspace
from tune.storage.layout import cache_root


def variables_for(job: Job, ranks: DistContext) -> dict[str, str]:
    assert job.program.command is not None
    variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(job.program.threads))
    variables |= os.environ
    variables |= {"PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": str(job.program.hash_seed)}
    # As if this environment were activated, so that a shell script finds the same python.
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if layers := [entry for entry in sys.path if Path(entry).is_relative_to(cache_root() / "packages")]:
        # Those of runtime.pip.
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*layers, variables.get("PYTHONPATH")]))
    variables.pop("ACCELERATE_TORCH_DEVICE", None)  # the worker's, which counts its GPUs differently
    if ranks.device.type == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if ranks.size > 1:
        return variables
    if ranks.device.type == "cuda":
        first, visible = ranks.device.index or 0, variables.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else []
        gpus = gpus or [*map(str, range(max(torch.cuda.device_count(), first + 1)))]
        first = max(0, min(first, len(gpus) - job.program.command.gpus))
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first : first + job.program.command.gpus])
    return {name: value for name, value in variables.items() if name not in TORCHRUN_VARIABLES}


def import_path(workspace: Workspace, inherited: str | None) -> dict[str, str]:
    """Points PYTHONPATH and an editable install of the project at the trial's copy, which no edit reaches."""
    if workspace.project is None:
        return {}
    entries = [workspace.inside(entry) for entry in (inherited or "").split(os.pathsep) if entry]
    inside = re.escape(str(workspace.project.root)) + r"""(?:/[^'"\n]*)?(?=['"\n]|$)"""
    for folder in map(Path, site.getsitepackages()):
        for file in (*folder.glob("*.pth"), *folder.glob("__editable__*.py")):
            for path in re.findall(inside, file.read_text(errors="replace")):
                # A finder names each package, and not the folder that holds it.
                entries.append(workspace.inside(str(Path(path).parent if file.suffix == ".py" else path)))
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(entries))} if entries else {}


def wandb_variables(params: dict[str, Any], path: Path) -> dict[str, str]:
    """Hands the parameters to `wandb.init` as W&B's agent does, so that they override the script's own."""
    path.write_text(yaml.safe_dump({name: {"value": value} for name, value in params.items()}))
    return {"WANDB_SWEEP_PARAM_PATH": str(path)}


@contextlib.contextmanager
def rendezvous(ranks: DistContext) -> Iterator[dict[str, str]]:
    """Yields the variables by which a command's copies meet. Every rank must enter it.

    Ray has set the ranks, and shows each worker the trial's GPUs on its node. Rank 0 holds the store, as
    torchrun's agent does, because the script's own would listen on every interface.
    """
    if ranks.size == 1:
        yield {}
        return
    address = os.environ.get("MASTER_ADDR", "127.0.0.1")
    store = open_store(address) if ranks.rank == 0 else None
    address, port, run = ranks.exchange((address, store and store.port, uuid.uuid4().hex))[0]
    yield {
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "GROUP_RANK": os.environ.get("NODE_RANK", "0"),
        "ROLE_RANK": str(ranks.rank),
        "ROLE_WORLD_SIZE": str(ranks.size),
        "TORCHELASTIC_RUN_ID": run,
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
