"""The cluster files, checked offline. Ray's checks are private, and so are used only here."""

import json
import re
import shlex
from importlib.resources import files
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from botocore.session import Session
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from tune.backends.ray.capacity import plan_slots
from tune.cluster.autoscaling import growth_of
from tune.config import load_space
from tune.storage.bucket.paths import local_path, uri_of

ROOT = Path(__file__).parents[2]
AWS, GCP, KUBERAY = (ROOT / f"docs/clusters/{name}.yaml" for name in ("aws", "gcp", "kuberay"))


def read(path):
    return yaml.safe_load(path.read_text())


def machines(path):
    return {name: kind["node_config"] for name, kind in read(path)["available_node_types"].items()}


def grows_to_four_gpus(command, config):
    arguments = dict(argument.split("=", 1) for argument in shlex.split(command)[3:])
    space = load_space(
        arguments.pop("space"), [f"{k}={v}" for k, v in arguments.items() if k not in ("cluster", "resume")]
    )
    plan = plan_slots(space, [{"CPU": 0}], growth_of(config))
    return uri_of(local_path(space.output)) and (plan.slots, plan.wanted, plan.gpus) == (0, 4, 1)


@pytest.mark.parametrize("path", [ROOT / "cluster.yaml", AWS, GCP], ids=lambda path: path.name)
def test_a_launcher_file_fits_rays_schema_and_takes_none_of_its_unsafe_defaults(path):
    config = prepare_config(read(path))
    validate_config(config)
    assert not re.search(r"0\.0\.0\.0|ray-wheels|ray stop", json.dumps(config))
    assert (
        config["auth_mode"] == "token"
        and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][0]
    )
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


@pytest.mark.parametrize("path", [AWS, GCP], ids=lambda path: path.name)
def test_a_cloud_file_sets_up_as_the_tested_one_does_and_its_command_scales_from_zero(path):
    config, tested = read(path), read(ROOT / "cluster.yaml")
    for key in ("file_mounts", "setup_commands", "worker_start_ray_commands"):
        assert config[key] == tested[key]
    (start,) = tested["head_start_ray_commands"]
    assert config["head_start_ray_commands"] == [start.replace("RAY_enable_autoscaler_v2=0 ", "")]
    assert grows_to_four_gpus(
        re.search(r"python -m tune\.sweep .*", path.read_text())[0], prepare_config(config)
    )


def test_the_aws_machines_are_what_ec2_takes():
    ec2 = Session().get_service_model("ec2")
    for machine in machines(AWS).values():
        validate_parameters(machine | {"MinCount": 1, "MaxCount": 1}, ec2.shape_for("RunInstancesRequest"))
        assert machine["InstanceType"] in ec2.shape_for("InstanceType").enum
    assert machines(AWS)["gpu"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_the_gcp_machines_are_what_compute_engine_takes():
    api = files("googleapiclient") / "discovery_cache/documents/compute.v1.json"
    schemas = json.loads(api.read_bytes())["schemas"]

    def check(value, schema):
        schema = schemas.get(schema.get("$ref"), schema)
        # Sizes are 64-bit numbers, which the API describes as text and takes in either form.
        kinds = {"object": dict, "array": list, "boolean": bool, "string": int if "format" in schema else str}
        assert isinstance(value, kinds[schema["type"]]) and value in schema.get("enum", [value])
        for key, inner in value.items() if isinstance(value, dict) else ():
            check(inner, schema["properties"][key])
        for inner in value if isinstance(value, list) else ():
            check(inner, schema["items"])

    for machine in machines(GCP).values():
        check(machine, schemas["Instance"])
        zone, (disk,) = read(GCP)["provider"]["availability_zone"], machine["disks"]
        assert disk["initializeParams"]["diskType"] == f"zones/{zone}/diskTypes/pd-balanced"
    assert machines(GCP)["gpu"]["scheduling"]["provisioningModel"] == "SPOT"


def test_the_kuberay_job_has_sound_pods_and_a_cluster_that_rays_autoscaler_reads():
    job = read(KUBERAY)
    assert (job["apiVersion"], job["kind"]) == ("ray.io/v1", "RayJob")
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    config = _derive_autoscaling_config_from_ray_cr({"metadata": job["metadata"], "spec": cluster})
    assert grows_to_four_gpus(job["spec"]["entrypoint"], config)
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
