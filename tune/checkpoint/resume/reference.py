"""A worker's part in the resume check: it describes one epoch, so that two runs of it can be compared."""

from collections.abc import Mapping

import torch

from tune.checkpoint.resume.comparison import distance
from tune.checkpoint.snapshot import Snapshot
from tune.protocol.job import Job
from tune.protocol.messages import Channel, Observed, ReferenceSaved


class Observer:
    """For a job with `observe_from`. Every rank calls it, and rank 0 speaks."""

    def __init__(self, job: Job, channel: Channel, active: bool) -> None:
        self._job, self._channel, self._active = job, channel, active
        self._before: list[float] = []

    def save_reference(self, epoch: int, snapshot: Snapshot) -> None:
        snapshot.write(self._job.files.folder.reference_checkpoint)
        if self._active:
            self._before = snapshot.sample
            self._channel.send(ReferenceSaved(epoch, tuple(snapshot.variables)))

    def describe(self, epoch: int, values: Mapping[str, float], snapshot: Snapshot) -> None:
        if not self._active:
            return
        weights, objective = snapshot.sample, self._job.epochs.objective
        # Not the other names, which may be timings.
        compared = {name: value for name, value in values.items() if objective.is_metric_or_loss(name)}
        autotuned = torch.backends.cudnn.benchmark and torch.cuda.is_initialized()
        update = distance(self._before, weights)
        self._channel.send(Observed(epoch, compared, weights, update, autotuned))
