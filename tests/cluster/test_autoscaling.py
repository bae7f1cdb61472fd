"""Clusters that change. The last test runs Ray's own autoscaler, with its nodes on one test host."""

import json
import re

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

import tune
from tests.hosts import CHECKOUT, Host, require_hosts
from tests.sweeps import newest, space_in, wait_for, write_project
from tune.backends.ray.capacity import may_miss_gpus, plan_slots
from tune.cluster.autoscaling import Autoscaling
from tune.config import load_space

HEAD, GPU_NODE = {"CPU": 2}, {"CPU": 8, "GPU": 2}
CLOUD = Autoscaling(on_demand=True, largest=[HEAD, *[GPU_NODE] * 10])


def space(concurrency=None, **resources):
    return load_space(space_in("unused", resources=resources, concurrency=concurrency))


@pytest.mark.parametrize(
    ("gpu_nodes", "autoscaling", "concurrency", "wanted"),
    [
        (0, CLOUD, None, 4),
        (4, CLOUD, None, 16),
        (9, CLOUD, None, 20),
        (0, CLOUD, 3, 3),
        (1, Autoscaling(on_demand=True), None, 6),
        (1, Autoscaling(hosts=5), None, 2),
        (0, Autoscaling(hosts=5), None, 1),
    ],
)
def test_slots_wait_as_demand_only_for_nodes_that_can_come(gpu_nodes, autoscaling, concurrency, wanted):
    assert (
        plan_slots(space(concurrency, gpus=1), [HEAD, *[GPU_NODE] * gpu_nodes], autoscaling).wanted == wanted
    )


@pytest.mark.parametrize(("autoscaling", "gpus"), [(CLOUD, 4), (Autoscaling(hosts=1), 1)])
def test_what_no_node_to_come_could_hold_is_an_error_at_once(autoscaling, gpus):
    with pytest.raises(tune.InputError, match="a trial needs 1 CPU and"):
        plan_slots(space(gpus=gpus), [HEAD], autoscaling)


@pytest.mark.parametrize(
    ("autoscaling", "gpus", "warned"),
    [
        (CLOUD, "auto", True),
        (Autoscaling(hosts=2), "auto", True),
        (Autoscaling(hosts=1), "auto", False),
        (Autoscaling(on_demand=True, largest=[HEAD] * 3), "auto", False),
        (CLOUD, 0, False),
    ],
)
def test_auto_warns_when_gpus_may_be_yet_to_come(autoscaling, gpus, warned):
    assert (
        may_miss_gpus(space(gpus=gpus), plan_slots(space(gpus=gpus), [HEAD], autoscaling), [HEAD]) == warned
    )


@pytest.mark.cluster
@pytest.mark.slow
def test_an_autoscaler_grows_from_zero_and_shrinks_again(tmp_path):
    require_hosts("setsid")
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2},
    }
    head = "f" * 51 + "0" * 5  # the only id that this provider takes for the head's
    # By its class, since Ray's wheel lacks the defaults that go with its name.
    module = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    provider = {"type": "external", "module": module, "gcs_address": "10.66.0.2:6379", "head_node_id": head}
    switches = [
        "use_node_id_as_ip",
        "disable_node_updaters",
        "disable_launch_config_check",
        "launch_multiple",
    ]
    config = prepare_config(yaml.safe_load((CHECKOUT / "docs/clusters/aws.yaml").read_text())) | {
        "provider": provider | dict.fromkeys(switches, True),
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "file_mounts": {},
        "idle_timeout_minutes": 0.1,
    }
    code = """
        def train(params, trial):
            trial.keep(model=nn.Linear(1, 1))
            Path(f"on-{os.environ['RAY_RAYLET_PID']}").touch()
            while len(list(Path().glob("on-*"))) < 2 or (trial.number == 1 and not Path("go").exists()):
                time.sleep(0.1)
            shared = trial.folder.is_relative_to(Path("sweeps").absolute())
            trial.report({"score": params["x"], "shared": shared})
        """
    with Host(tmp_path, "cloud") as host:
        host.run(
            "ip link add name eth0 type bridge && ip address add 10.66.0.2/24 dev eth0 && ip link set eth0 up"
        )
        host.lend_packages()
        host.run("mkdir .ray && echo for-this-test > .ray/auth_token")
        (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
        project = write_project(host.home / "project", code, trials=2, resources={"gpus": 1}).parent
        options = "--num-cpus=0 --num-gpus=0 --include-dashboard=false --node-ip-address=10.66.0.2"
        options += " --autoscaling-config=~/ray_bootstrap_config.yaml"
        host.run(
            f"setsid --wait ~/.warmsweep/venv/bin/ray start --head {options}",
            PYTHONPATH=CHECKOUT, RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_enable_autoscaler_v2="1", RAY_CLOUD_INSTANCE_ID=head,
        )  # fmt: skip

        def workers():
            return sum("raylet/raylet" in line for line in host.processes().values()) - 1

        sweep = host.start(
            "cd project; ~/.warmsweep/venv/bin/python -m tune.sweep space=space.yaml", PYTHONPATH=CHECKOUT
        )
        (errors,) = host.disk.glob("ray/session_2*/logs/monitor.err")
        sweep.wait_until(lambda: "trial 0 completed" in sweep.output or "Traceback" in errors.read_text())
        assert "Traceback" not in errors.read_text()
        # Its slot is given back while the other trial runs.
        sweep.wait_until(lambda: re.search(r" 1\.0/[12]\.0 GPU", host.run("ray status")))
        (project / "go").touch()
        output = sweep.finish()
        wait_for(lambda: workers() == 0, timeout=400)

    assert "(1 node, 0 CPUs, 0 GPUs, autoscaling): no room yet" in output
    assert "Waiting for a node to join: a trial needs 1 CPU and 1 GPU." in output
    assert re.search(r"The cluster now has 3 nodes.*2 trials at a time", output)
    # These nodes see the sweep folder, as with a shared mount, so they write to it themselves.
    trials = tune.load(newest(project)).trials
    assert all(trial.curves["shared"] == {1: 1} and trial.checkpoint.exists() for trial in trials)
