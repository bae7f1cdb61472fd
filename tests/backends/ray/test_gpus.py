"""Placement on logical GPUs, which needs none, and memory on real ones."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import torch

import tune
from tests.sweeps import Command, newest, write_project

pytestmark = pytest.mark.slow

WHERE = """
    import json, ray.train.torch

    def train(params, trial):
        Path(f"started-{params['case']}-{trial.number}").touch()
        while len(list(Path().glob(f"started-{params['case']}-*"))) < params["at_once"]:
            time.sleep(0.1)
        visible, devices = os.environ["CUDA_VISIBLE_DEVICES"].split(","), ray.train.torch.get_devices()
        assert trial.device == (devices[0] if torch.cuda.is_available() else torch.device("cpu"))
        used = [visible[device.index] for device in devices]
        assert used == sorted(used)
        (trial.folder / f"{trial.rank}.json").write_text(json.dumps(used))
        trial.report({"score": params["x"]})
    """
PLAIN = """
    import ray.train.torch

    ON_IMPORT = os.environ.get("RANK")

    def train(params, trial):
        assert ON_IMPORT is None and not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & set(os.environ)
        trial.report({"score": ray.train.torch.get_device().type == "cuda"})
    """
SWEEPS = """
import json, sys, tune
from tune.backends.ray.connection import embedded

with embedded(num_cpus=5, num_gpus=2):
    for case, (trials, resources) in json.loads(sys.argv[1]).items():
        tune.run("space.yaml", name=case, trials=trials, resources=resources,
                 **{"params.case": case, "params.at_once": trials})
    tune.run("plain/space.yaml", name="auto", output="sweeps", trials=1, torchrun=False)
# with Ray preloaded"""


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="the second logical GPU would be taken for real")
def test_each_worker_gets_its_own_share_of_the_gpus(here):
    cases = {"shared": (5, {"gpus": 0.25}), "ddp": (1, {"workers": 2, "gpus": 1}), "wide": (1, {"gpus": 2})}
    write_project(here / "plain", PLAIN)
    write_project(here, WHERE, {"x": {"uniform": [0, 1]}, "case": "", "at_once": 1})
    done = subprocess.run(
        [sys.executable, "-c", SWEEPS, json.dumps(cases)], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr

    def used(case):
        return sorted(
            json.loads(path.read_text()) for path in here.glob(f"sweeps/{case}/*/trials/*/files/*.json")
        )

    per_gpu = Counter(gpu for (gpu,) in used("shared"))
    assert per_gpu.total() == 5 and max(per_gpu.values()) <= 4, done.stdout
    (first,), (second,) = used("ddp")
    assert first != second and [sorted(both) for both in used("wide")] == [[first, second]]
    assert ("torch cannot use the GPUs" in done.stderr) != torch.cuda.is_available()

    # The last sweep left the choice to `gpus: auto`, and asked for none of torchrun's variables.
    (trial,) = tune.load(next(here.glob("sweeps/auto/*"))).trials
    assert trial.score == torch.cuda.is_available(), done.stdout + done.stderr
    assert done.stderr.count("so trials train on the CPUs") == (not torch.cuda.is_available())
    assert torch.cuda.is_available() or "5 trials at a time, each on 1 CPU." in done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize(("workers", "gpus"), [(1, 0.25), (2, 1), (1, 2)])
def test_gpu_memory_is_freed_between_trials_and_its_peak_is_logged(here, workers, gpus):
    if torch.cuda.device_count() < workers * gpus:
        pytest.skip(f"needs {workers * gpus:g} GPUs")
    code = """
        def train(params, trial):
            assert torch.cuda.current_device() == trial.device.index
            reserved = torch.cuda.memory_reserved(trial.device) / 2**20
            cycle = [torch.ones(params["megabytes"] * 2**18, device=trial.device)]
            cycle.append(cycle)
            if trial.world_size > 1:
                assert torch.distributed.get_backend() == "nccl"
                torch.distributed.all_reduce(cycle[0])
            trial.report({"score": cycle[0][0], "reserved": reserved, "pid": os.getppid()})
        """
    resources, params = {"workers": workers, "gpus": gpus}, {"megabytes": {"choice": [512, 128]}}
    write_project(here, code, params, sampler="grid", trials=2, concurrency=1, resources=resources)
    Command("sweep", "space=space.yaml", cwd=here).finish()
    first, second = tune.load(newest(here)).trials
    assert first.curves["pid"] == second.curves["pid"] and second.score == workers
    assert second.curves["reserved"][1] < 64
    for trial in (first, second):
        (peak,) = map(json.loads, (trial.folder / "steps.jsonl").read_text().splitlines())
        assert peak["name"] == "gpu/peak_memory_mb" and 0 <= peak["value"] - trial.params["megabytes"] < 64
