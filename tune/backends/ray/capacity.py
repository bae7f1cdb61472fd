"""How many trials fit on the cluster at once."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import ray

from tune.backends.ray.interruptible import ask
from tune.cluster.autoscaling import Autoscaling, Node
from tune.config import SweepConfig
from tune.errors import InputError
from tune.reporting import formatting

# Slots that wait for nodes are an autoscaler's demand. At least this many do, more on a larger cluster.
_SLOTS_AHEAD = 4


@dataclass(frozen=True)
class SlotPlan:
    """The resources of one slot, and how many slots fit on the cluster."""

    workers: int
    cpus: float
    gpus: float
    concurrency: int | None
    slots: int = 0
    autoscaling: Autoscaling = field(default_factory=Autoscaling)

    @property
    def wanted(self) -> int:
        """The slots to ask for. At least one, even if nothing fits now, for a lost node may come back."""
        if not self.autoscaling.on_demand:
            return max(1, self.slots)
        ahead = self.slots + max(_SLOTS_AHEAD, self.slots)
        largest = self.autoscaling.largest
        most = self.concurrency if largest is None else self.fitted(largest).slots
        return max(1, self.slots, min(ahead, most or ahead))

    @property
    def _needs(self) -> Node:
        return {name: need for name, need in {"CPU": self.cpus, "GPU": self.gpus}.items() if need}

    def fitted(self, nodes: Sequence[Node]) -> "SlotPlan":
        """This plan, with the number of slots that fit on `nodes`.

        A worker needs one node, but a trial's workers may be on several.
        """
        needs = self._needs.items()
        workers = sum(min(_times(node.get(name, 0), need) for name, need in needs) for node in nodes)
        fit = workers // self.workers
        return replace(self, slots=min(fit, self.concurrency or fit))

    def fits_in(self, total: Node) -> bool:
        return all(total.get(name, 0) + 1e-9 >= need * self.workers for name, need in self._needs.items())

    def describe(self) -> str:
        if not self.slots:
            return f"no room yet for a trial, which needs {self.describe_one()}"
        return f"{formatting.count(self.slots, 'trial')} at a time, each on {self.describe_one()}"

    def describe_one(self) -> str:
        gpus = f" and {formatting.count(self.gpus, 'GPU')}" if self.gpus else ""
        share = formatting.count(self.cpus, "CPU") + gpus
        return share if self.workers == 1 else f"{self.workers} workers with {share} each"


def live_nodes() -> list[Node]:
    return NodeCount.now().live


def own_node() -> Node:
    own = ray.get_runtime_context().get_node_id()
    return next((node["Resources"] for node in ask(ray.nodes) if node["NodeID"] == own), {})


def unusable_gpus() -> float:
    """How many GPUs Ray counts on this node that torch cannot use. Other nodes cannot be judged from here."""
    if not (counted := own_node().get("GPU", 0)):
        return 0
    import torch  # takes seconds, which a machine with no GPU need not wait for

    # GPUs that are hidden from this process alone are still there for the workers.
    hidden = torch.backends.cuda.is_built() and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return 0 if hidden or torch.cuda.is_available() else counted


class NodeCount(NamedTuple):
    """The cluster's nodes, as of a moment."""

    time: float
    live: list[Node]
    lost: int

    @classmethod
    def now(cls) -> "NodeCount":
        began, nodes = time.monotonic(), ask(ray.nodes)
        live = [node["Resources"] for node in nodes if node["Alive"]]
        return cls(began, live, len(nodes) - len(live))


def describe_nodes(nodes: Sequence[Node], autoscaling: Autoscaling) -> str:
    cpus, gpus = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
    count, hosts = formatting.count, autoscaling.hosts
    joined = f"{len(nodes)} of {hosts} nodes" if len(nodes) < hosts else count(len(nodes), "node")
    return f"{joined}, {count(cpus, 'CPU')}, {count(gpus, 'GPU')}{', autoscaling' * autoscaling.on_demand}"


def plan_slots(
    config: SweepConfig,
    nodes: Sequence[Node] | None = None,
    autoscaling: Autoscaling | None = None,
    unusable: float = 0,
) -> SlotPlan:
    """The plan for these nodes. `gpus: auto` asks for a GPU if they have more than the `unusable` ones."""
    nodes, asked = live_nodes() if nodes is None else nodes, config.resources
    autoscaling = autoscaling or Autoscaling()
    usable = sum(node.get("GPU", 0) for node in nodes) > unusable
    gpus = float(usable) if asked.gpus == "auto" else asked.gpus
    plan = SlotPlan(asked.workers, asked.cpus, gpus, config.concurrency, autoscaling=autoscaling)
    plan = plan.fitted(nodes)
    unknown = len(nodes) < autoscaling.hosts or (autoscaling.on_demand and autoscaling.largest is None)
    if not plan.slots and not unknown and not plan.fitted(nodes := autoscaling.largest or nodes).slots:
        kinds = Counter(
            f"{formatting.count(n.get('CPU', 0), 'CPU')} and {formatting.count(n.get('GPU', 0), 'GPU')}"
            for n in nodes
        )
        have = "; ".join(kind if count == 1 else f"{kind} ({count} times)" for kind, count in kinds.items())
        sharing = " Workers of one trial cannot share a GPU (NCCL)." if gpus and asked.workers > 1 else ""
        raise InputError(
            f"resources: a trial needs {plan.describe_one()}, but the cluster's nodes have {have}.{sharing}\n"
            "  Lower resources.workers, resources.cpus or resources.gpus."
        )
    return plan


def may_miss_gpus(config: SweepConfig, plan: SlotPlan, nodes: Sequence[Node]) -> bool:
    """Whether `gpus: auto` found none, while nodes that may have some are yet to come."""
    autoscaling = plan.autoscaling
    coming = autoscaling.on_demand and any(node.get("GPU") for node in autoscaling.largest or [{"GPU": 1}])
    return config.resources.gpus == "auto" and not plan.gpus and (coming or len(nodes) < autoscaling.hosts)


def _times(have: float, need: float) -> int:
    # A fraction cannot span two devices: 0.4 fits twice in each, not five times in two.
    return int(have) * math.floor(1 / need + 1e-9) if need < 1 else math.floor(have / need + 1e-9)
