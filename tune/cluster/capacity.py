"""How many trials fit on the cluster at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import ray

from tune.errors import InputError
from tune.space import Space

Node = Mapping[str, float]


@dataclass(frozen=True)
class SlotPlan:
    workers: int
    cpus: float
    gpus: float
    concurrency: int | None
    slots: int = 0

    def fitted(self, nodes: Sequence[Node]) -> "SlotPlan":
        """A worker needs one node, but a trial's workers may be on several."""
        needs = {name: need for name, need in {"CPU": self.cpus, "GPU": self.gpus}.items() if need}
        workers = sum(min(_times(node.get(name, 0), need) for name, need in needs.items()) for node in nodes)
        fit = workers // self.workers
        return replace(self, slots=min(fit, self.concurrency or fit))

    def describe(self) -> str:
        return f"{_count(self.slots, 'trial')} at a time, each on {self.describe_one()}"

    def describe_one(self) -> str:
        share = _count(self.cpus, "CPU") + (f" and {_count(self.gpus, 'GPU')}" if self.gpus else "")
        return share if self.workers == 1 else f"{self.workers} workers with {share} each"


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def plan_slots(space: Space, nodes: Sequence[Node] | None = None) -> SlotPlan:
    nodes, asked = live_nodes() if nodes is None else nodes, space.resources
    gpus = float(any(node.get("GPU") for node in nodes)) if asked.gpus == "auto" else asked.gpus
    plan = SlotPlan(asked.workers, asked.cpus, gpus, space.concurrency).fitted(nodes)
    if not plan.slots:
        have = "; ".join(
            f"{_count(n.get('CPU', 0), 'CPU')} and {_count(n.get('GPU', 0), 'GPU')}" for n in nodes
        )
        sharing = " Workers of one trial cannot share a GPU (NCCL)." if gpus and asked.workers > 1 else ""
        raise InputError(
            f"resources: a trial needs {plan.describe_one()}, but the cluster's nodes have {have}.{sharing}\n"
            "  Lower resources.workers, resources.cpus or resources.gpus."
        )
    return plan


def _times(have: float, need: float) -> int:
    # A fraction cannot span two devices: 0.4 fits twice in each, not five times in two.
    return int(have) * math.floor(1 / need + 1e-9) if need < 1 else math.floor(have / need + 1e-9)


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if 0 < number <= 1 else 's'}"
