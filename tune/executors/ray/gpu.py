"""A worker's place among its trial's ranks, and its devices. It opens no CUDA context."""

import os
from dataclasses import replace

import ray
import ray.train.torch
import torch

from tune.executors.ray.capacity import own_node
from tune.protocol import GpuUse
from tune.worker.messages import Placement


class Devices:
    """The devices that Ray assigned to this worker."""

    def __init__(self) -> None:
        # With CUDA_VISIBLE_DEVICES set, as under Slurm, Ray gives them in the order of a set.
        self.assigned = sorted(ray.train.torch.get_devices(), key=lambda device: device.index or 0)
        # Ray counts a machine's GPUs also where torch cannot use them.
        self.unusable = self.assigned[0].type == "cuda" and not torch.cuda.is_available()
        usable = ("cpu",) if self.unusable else tuple(map(str, self.assigned))
        context, store = ray.train.get_context(), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        self.placement = Placement(
            usable, context.get_world_rank(), context.get_world_size(), store, has_group=True
        )
        os.environ["ACCELERATE_TORCH_DEVICE"] = usable[0]
        # Otherwise a Trainer would not join the other ranks, or would put its batches on a Mac's GPU.
        if usable[0] == "cpu" and (self.placement.size > 1 or torch.backends.mps.is_available()):
            os.environ["ACCELERATE_USE_CPU"] = "true"

    def with_cluster(self, use: GpuUse) -> GpuUse:
        """Adds what else limits the trials that could share a GPU."""
        node, gpus = own_node(), ray.cluster_resources().get("GPU", 1)
        return replace(use, cpus_per_gpu=node.get("CPU", 0) / node.get("GPU", 1), cluster_gpus=gpus)
