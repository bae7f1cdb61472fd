"""How many trials fit on the cluster at once."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import ray

from tune.cluster.growth import Growth, Node
from tune.errors import InputError
from tune.space import Space
from tune.terminal import words

# Slots that wait for nodes are an autoscaler's demand. At least this many do, more on a larger cluster.
_SLOTS_AHEAD = 4


@dataclass(frozen=True)
class SlotPlan:
    workers: int
    cpus: float
    gpus: float
    concurrency: int | None
    slots: int = 0
    growth: Growth = field(default_factory=Growth)

    @property
    def wanted(self) -> int:
        """The slots to ask for. At least one, even if nothing fits now, for a lost node may come back."""
        if not self.growth.on_demand:
            return max(1, self.slots)
        ahead = self.slots + max(_SLOTS_AHEAD, self.slots)
        most = self.concurrency if self.growth.largest is None else self.fitted(self.growth.largest).slots
        return max(1, self.slots, min(ahead, most or ahead))

    @property
    def _needs(self) -> Node:
        return {name: need for name, need in {"CPU": self.cpus, "GPU": self.gpus}.items() if need}

    def fitted(self, nodes: Sequence[Node]) -> "SlotPlan":
        """A worker needs one node, but a trial's workers may be on several."""
        needs = self._needs.items()
        workers = sum(min(_times(node.get(name, 0), need) for name, need in needs) for node in nodes)
        fit = workers // self.workers
        return replace(self, slots=min(fit, self.concurrency or fit))

    def fits_in(self, total: Node) -> bool:
        return all(total.get(name, 0) + 1e-9 >= need * self.workers for name, need in self._needs.items())

    def describe(self) -> str:
        if not self.slots:
            return f"no room yet for a trial, which needs {self.describe_one()}"
        return f"{words.count(self.slots, 'trial')} at a time, each on {self.describe_one()}"

    def describe_one(self) -> str:
        share = words.count(self.cpus, "CPU") + (f" and {words.count(self.gpus, 'GPU')}" if self.gpus else "")
        return share if self.workers == 1 else f"{self.workers} workers with {share} each"


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def lost_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def describe_nodes(nodes: Sequence[Node], growth: Growth) -> str:
    cpus, gpus = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
    joined = (
        f"{len(nodes)} of {growth.hosts} nodes"
        if len(nodes) < growth.hosts
        else words.count(len(nodes), "node")
    )
    return f"{joined}, {words.count(cpus, 'CPU')}, {words.count(gpus, 'GPU')}" + (
        ", autoscaling" * growth.on_demand
    )


def plan_slots(space: Space, nodes: Sequence[Node] | None = None, growth: Growth | None = None) -> SlotPlan:
    nodes, asked = live_nodes() if nodes is None else nodes, space.resources
    growth = growth or Growth()
    gpus = float(any(node.get("GPU") for node in nodes)) if asked.gpus == "auto" else asked.gpus
    plan = SlotPlan(asked.workers, asked.cpus, gpus, space.concurrency, growth=growth).fitted(nodes)
    unknown = len(nodes) < growth.hosts or (growth.on_demand and growth.largest is None)
    if not plan.slots and not unknown and not plan.fitted(nodes := growth.largest or nodes).slots:
        kinds = Counter(
            f"{words.count(n.get('CPU', 0), 'CPU')} and {words.count(n.get('GPU', 0), 'GPU')}" for n in nodes
        )
        have = "; ".join(kind if count == 1 else f"{kind} ({count} times)" for kind, count in kinds.items())
        sharing = " Workers of one trial cannot share a GPU (NCCL)." if gpus and asked.workers > 1 else ""
        raise InputError(
            f"resources: a trial needs {plan.describe_one()}, but the cluster's nodes have {have}.{sharing}\n"
            "  Lower resources.workers, resources.cpus or resources.gpus."
        )
    return plan


def may_miss_gpus(space: Space, plan: SlotPlan, nodes: Sequence[Node]) -> bool:
    """Whether `gpus: auto` found none, while nodes that may have some are yet to come."""
    growth = plan.growth
    coming = growth.on_demand and any(node.get("GPU") for node in growth.largest or [{"GPU": 1}])
    return space.resources.gpus == "auto" and not plan.gpus and (coming or len(nodes) < growth.hosts)


def _times(have: float, need: float) -> int:
    # A fraction cannot span two devices: 0.4 fits twice in each, not five times in two.
    return int(have) * math.floor(1 / need + 1e-9) if need < 1 else math.floor(have / need + 1e-9)
