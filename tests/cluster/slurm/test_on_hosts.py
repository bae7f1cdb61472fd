"""The shipped sbatch file, on a real Slurm with two nodes."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
import torch

from tests.slurm import slurm_in
from tests.sweeps import journal, newest, summary, wait_for, write_project

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

EPOCHS = 4
# The job's first run waits to be stopped in the middle of trial 0, and its second in the middle of trial 1.
TRAINABLE = """
import json, socket
import torch.distributed as dist
from ray._raylet import GcsClient
from tune.cluster.ray_compat import last_started_cluster

RUN = int(os.environ.get("SLURM_RESTART_COUNT", 0))

def train(params, trial):
    # As scripts for clusters do. The trial must not count as completed for it.
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    trial.keep(model=model)
    for epoch in trial.epochs():
        if model.weight.item() + 4 * trial.number == (2, 6, None)[RUN]:
            nodes = GcsClient(address=last_started_cluster()).get_all_node_info().values()
            seen = {
                "nodes": [dict(node.resources_total) for node in nodes],
                "head": last_started_cluster(),
                "token": Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text(),
                "tasks": os.environ.get("SLURM_NTASKS"),
            }
            Path(f"seen-{os.getpid()}").write_text(json.dumps(seen))
            Path(f"seen-{os.getpid()}").rename(f"waits-{RUN}-{socket.gethostname()}")
            while not told:
                time.sleep(0.05)
            return
        ranks = torch.ones(1)
        dist.all_reduce(ranks)
        model.weight.data += 1
        trial.report({"score": model.weight.item(), "ranks": ranks.item()})
"""
STRANGER = """
from ray._raylet import GcsClient
GcsClient(address="{}").internal_kv_keys(b"", None, timeout=5)
"""


def test_a_sweep_on_two_nodes_goes_on_through_its_time_limit_and_a_requeue(tmp_path):
    with slurm_in(tmp_path) as slurm:
        shared = slurm.shared
        # Three ranks need both nodes.
        resources = {"workers": 3, "cpus": 1, "gpus": 0}
        write_project(
            shared, TRAINABLE, trials=2, epochs=EPOCHS, asha=False, mlflow=True, resources=resources
        )
        daemons = [set(host.processes()) for host in slurm.hosts]
        sizes = "--ntasks=3 --cpus-per-task=1 --mem=6G"
        job = slurm.run(f"sbatch --parsable {sizes} --output=out.txt sweep.sbatch space=space.yaml")

        def output():
            return (shared / "out.txt").read_text()

        def until(condition):
            def met():
                time.sleep(0.5)  # each question starts four processes
                assert slurm.field(job, "State") != "FAILED", output()
                return condition()

            wait_for(met, 600)

        def waits(run, epochs):
            until(lambda: len(list(shared.glob(f"waits-{run}-*"))) == 2)
            until(lambda: len(journal(shared, "trained")) == epochs)
            return json.loads((shared / f"waits-{run}-two").read_text())

        def start_again():
            until(lambda: slurm.field(job, "State") == "PENDING")
            slurm.run(f"scontrol update JobId={job} StartTime=now")

        seen = waits(0, epochs=2)
        shares = sorted((node["CPU"], node["GPU"], node["memory"]) for node in seen["nodes"])
        assert shares == [(1, 1, 6 * 2**30), (2, 1, 6 * 2**30)] and seen["tasks"] is None
        assert not any(seen["token"] in line for host in slurm.hosts for line in host.processes().values())
        slurm.run(f"scontrol update JobId={job} EndTime=now+15")
        (shared / "stranger.py").write_text(STRANGER.format(seen["head"]))
        assert "Authentication" in slurm.run(f"RAY_AUTH_TOKEN={'0' * 64} python stranger.py", code=1)
        until(lambda: slurm.field(job, "State") == "PENDING")
        assert "Stopped before the job's time limit." in output() and f"Requeueing job {job}." in output()
        slurm.run(f"scontrol update JobId={job} TimeLimit=60")
        start_again()

        waits(1, epochs=6)
        slurm.run(f"scontrol requeue {job}")
        start_again()
        until(lambda: slurm.field(job, "State") == "COMPLETED")

        assert slurm.field(job, "RestartCnt") == "2" and output().count("Requeueing") == 1
        assert output().count(f"Running on Slurm job {job} (2 nodes, 3 CPUs, 2 GPUs)") == 3, output()
        assert len(list(shared.glob("sweeps/*/*"))) == 1
        epochs = [(event["number"], event["epoch"], event["values"]) for event in journal(shared, "trained")]
        assert epochs == [
            (number, epoch, {"score": epoch, "ranks": 3})
            for number in (0, 1)
            for epoch in range(1, EPOCHS + 1)
        ]
        assert [event["status"] for event in journal(shared, "closed")] == 2 * ["interrupted"] + ["completed"]
        assert [trial["status"] for trial in summary(shared)["trials"]] == ["completed"] * 2
        assert torch.load(newest(shared) / "trials/0000/best.pt")["model"]["weight"] == EPOCHS

        (store,) = shared.glob("mlruns/*/mlflow.db")
        with closing(sqlite3.connect(store)) as database:
            assert database.execute("select count(*) from metrics where key = 'ranks'").fetchone() == (8,)
        files = [path for path in shared.rglob("*") if path.is_file() and not path.name.startswith("waits")]
        assert not [path for path in files if seen["token"].encode() in path.read_bytes()]
        for host, before in zip(slurm.hosts, daemons, strict=True):
            wait_for(lambda host=host, before=before: set(host.processes()) <= before, 30)
            assert not [*host.disk.glob("tune-*"), *host.disk.glob("ray")]
