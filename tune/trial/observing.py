"""A worker's part in the resume check: it describes one epoch, so that two runs of it can be compared."""

from collections.abc import Mapping
from typing import Any

from tune.layout import TrialFolder
from tune.messages import Job, Link, LostVariable, Observed, ReferenceSaved
from tune.resume_check import distance
from tune.trial.kept import OWN_ENTRY, Kept, write_checkpoint


class Observer:
    """For rank 0 of a job with `observe_from`."""

    def __init__(self, job: Job, kept: Kept, link: Link) -> None:
        self._job, self._kept, self._link = job, kept, link
        self._before: list[float] = []
        self.lost: list[LostVariable] = []

    def save_reference(self, epoch: int, snapshot: Mapping[str, Any]) -> None:
        write_checkpoint(snapshot, TrialFolder(self._job.folder).reference_checkpoint)
        self._before = self._kept.sample(snapshot)
        self._link.send(ReferenceSaved(epoch))

    def describe(self, epoch: int, values: Mapping[str, float], snapshot: Mapping[str, Any]) -> None:
        weights, rules = self._kept.sample(snapshot), self._job.standing.rules
        # Not the other names, which may be timings.
        compared = {name: value for name, value in values.items() if rules.is_metric_or_loss(name)}
        variables = snapshot[OWN_ENTRY].get("variables", {})
        update = distance(self._before, weights)
        self._link.send(Observed(epoch, compared, weights, update, variables, tuple(self.lost)))
