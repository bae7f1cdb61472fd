"""Which nodes may yet join the cluster. Ray has no public call for that, so the launcher's file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from tune.cluster.ray_compat import is_under_kuberay, launcher_file

Node = Mapping[str, float]

# Bounds the work of counting, and is far more than one driver can keep busy.
_MOST_OF_A_TYPE = 1000


@dataclass(frozen=True)
class Autoscaling:
    # An autoscaler adds nodes when something waits for them.
    on_demand: bool = False
    # The cluster at its largest, if that is known.
    largest: Sequence[Node] | None = None
    # The hosts that the cluster file lists. They join by themselves.
    hosts: int = 0


def find_autoscaling() -> Autoscaling:
    if is_under_kuberay():
        return Autoscaling(on_demand=True)
    try:
        return growth_of(yaml.safe_load(launcher_file().read_bytes()))
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return Autoscaling()


def growth_of(config: Mapping[str, Any]) -> Autoscaling:
    if "worker_ips" in config["provider"]:
        return Autoscaling(hosts=1 + len(config["provider"]["worker_ips"]))
    largest: list[Node] = []
    for name, kind in config["available_node_types"].items():
        overall = config.get("max_workers", _MOST_OF_A_TYPE)
        workers = min(kind.get("max_workers", overall), overall, _MOST_OF_A_TYPE)
        if "CPU" not in kind.get("resources", {}):
            return Autoscaling(on_demand=True)
        largest += [kind["resources"]] * (workers + (name == config["head_node_type"]))
    return Autoscaling(on_demand=True, largest=largest)
