"""A worker's part in the resume check: it describes one epoch, so that two runs of it can be compared."""

from collections.abc import Mapping
from typing import Any

from tune.fidelity import distance
from tune.protocol import Channel, Job, LostVariable, Observed, ReferenceSaved
from tune.storage.layout import TrialFolder
from tune.trial.checkpoint import OWN_ENTRY, Checkpointer, write_checkpoint


class Observer:
    """For rank 0 of a job with `observe_from`."""

    def __init__(self, job: Job, checkpointer: Checkpointer, channel: Channel) -> None:
        self._job, self._checkpointer, self._channel = job, checkpointer, channel
        self._before: list[float] = []
        self.lost: list[LostVariable] = []

    def save_reference(self, epoch: int, snapshot: Mapping[str, Any]) -> None:
        write_checkpoint(snapshot, TrialFolder(self._job.folder).reference_checkpoint)
        self._before = self._checkpointer.sample(snapshot)
        self._channel.send(ReferenceSaved(epoch))

    def describe(self, epoch: int, values: Mapping[str, float], snapshot: Mapping[str, Any]) -> None:
        weights, objective = self._checkpointer.sample(snapshot), self._job.running_score.objective
        # Not the other names, which may be timings.
        compared = {name: value for name, value in values.items() if objective.is_metric_or_loss(name)}
        variables = snapshot[OWN_ENTRY].get("variables", {})
        update = distance(self._before, weights)
        self._channel.send(Observed(epoch, compared, weights, update, variables, tuple(self.lost)))
