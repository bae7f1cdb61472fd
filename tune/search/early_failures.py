"""Tells a broken script from a bad region of the space, when the first trials of a launch fail alike.

Three failures do not show which it is: all three may have had too large a batch. So the next trials are
probes, at the ends of each range and with each option. The sweep ends only if none of them gets further.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from tune.config import SweepConfig
from tune.errors import did_you_mean
from tune.search.outcome import cause_of
from tune.search.samplers.base import Params
from tune.search.stop_reasons import StopReason
from tune.space import Axis, identity, is_number
from tune.space.tree import Choice, Fixed
from tune.storage.record import Record
from tune.storage.trials import TrialState

FAILURES_TO_SUSPECT = 3
# Only the leaders get past the first rung, and they are much alike, so their failures say less.
FAILURES_WITH_PROMOTION = 10


class EarlyFailures:
    """Follows the trials of one launch, until one has got further than those that failed."""

    def __init__(self, record: Record) -> None:
        self._record = record
        # The parameters that are to be tried next. The source of new trials takes them.
        self.probes: list[Params] = []
        self._first_ended: list[TrialState] = []
        self._all_unread = True
        # While the script is in doubt: what the sweep would end with, and how many epochs it gets through.
        self._doubt: str | None = None
        self._depth = 0
        self._furthest, self._has_completed = 0, False
        # The trials that may yet clear the script, once no probe is left to start.
        self._awaited: list[TrialState] | None = None

    def reset(self) -> None:
        """For when the trials that a crash had left open are settled. Their ends are not this launch's."""
        self._first_ended.clear()
        self.probes.clear()
        self._all_unread, self._has_completed, self._doubt, self._awaited = True, False, None, None

    def on_epoch(self, trial: TrialState) -> None:
        if trial.training.running_score.is_whole:
            self._furthest = max(self._furthest, len(trial.training.epochs))
        if self._is_cleared():
            self.probes.clear()

    def on_end(self, trial: TrialState, read_a_parameter: bool) -> None:
        """For a trial that has finished, or has been set aside for an error."""
        self._has_completed |= trial.training.complete
        if self._is_cleared():
            self.probes.clear()
        if self._doubt is None and len(self._first_ended) < FAILURES_WITH_PROMOTION:
            self._first_ended.append(trial)
            self._all_unread &= not read_a_parameter
            if doubt := failed_alike(self._first_ended, self._record.state.trials):
                self._begin(doubt, max(one.epoch for one in self._first_ended), not self._all_unread)

    def on_no_score(self, trial: TrialState, reported: Sequence[str]) -> None:
        """For a trial that ran to its end without the metric. That is costly, so one is enough."""
        trials = self._record.state.trials
        if self._doubt is None and not any(one.trainings[0].running_score.is_whole for one in trials):
            # With a name that is nearly right, the mistake is in the space file.
            lacking = [name for name in trial.objective.names if name not in reported]
            may_depend = not any(did_you_mean(name, reported) for name in lacking)
            others = ", as did those at the ends of the space" if may_depend else ", so others would too"
            self._begin(f"Trial {trial.number} ended with no score{others}.", 0, may_depend)

    def verdict(self) -> StopReason | None:
        """Why the sweep ends, once it is clear that the failures do not depend on the parameters."""
        if self._doubt is None or self.probes or self._is_cleared():
            return None
        if self._awaited is None:
            # Also those that were running already: a healthy trial takes longer than one that fails.
            self._awaited = [*self._record.state.unfinished.values()]
        if any(trial.status == "running" for trial in self._awaited):
            return None
        return StopReason("failed", self._doubt)

    def _begin(self, doubt: str, depth: int, may_depend: bool) -> None:
        self._doubt, self._depth = doubt, depth
        if not may_depend:
            self._awaited = []
        elif not self._is_cleared():
            tried = {identity(trial.params) for trial in self._record.state.trials if trial.error}
            found = {identity(params): params for params in extremes(self._record.config)}
            self.probes += [params for key, params in found.items() if key not in tried]

    def _is_cleared(self) -> bool:
        return self._has_completed or (self._doubt is not None and self._furthest > self._depth)


def failed_alike(first_ended: Sequence[TrialState], trials: Sequence[TrialState]) -> str | None:
    """A sentence, if enough of the first trials to end have all failed in the same way."""
    waited = [trial.epoch for trial in trials if trial.paused_at]
    enough = FAILURES_WITH_PROMOTION if waited else FAILURES_TO_SUSPECT
    if len(first_ended) != enough or any(trial.status == "diverged" for trial in first_ended):
        return None
    causes = {trial.error and cause_of(trial.error) for trial in first_ended}
    if len(causes) > 1 or None in causes or max(waited, default=0) > max(t.epoch for t in first_ended):
        return None
    return f"The first {enough} trials{' to end' * bool(waited)} all failed in the same way."


def extremes(config: SweepConfig) -> Iterator[Params]:
    """All numbers at their lowest, at their highest and in the middle. Each end comes with each option."""
    choices = {node.axis: node for node in config.params.distributions if isinstance(node, Choice)}
    rng = random.Random(config.seed)
    for end in (0.0, 1.0, 0.5):
        taken: Counter[tuple[Axis, int]] = Counter()

        def pick(axis: Axis, end: float = end, taken: Counter[tuple[Axis, int]] = taken) -> float:
            if axis not in choices:
                return axis.at(end)
            options = choices[axis].options
            values = [option.value for option in options if isinstance(option, Fixed)]
            if len(values) == len(options) and all(map(is_number, values)):
                return values.index(sorted(values)[round(end * (len(values) - 1))])
            index = min(range(len(options)), key=lambda index: taken[axis, index])
            taken[axis, index] += 1
            return index

        while True:
            known = len(taken)
            params = config.params.draw(pick)
            if known and len(taken) == known:
                break
            yield next(chain(config.rules.near(params, rng), config.rules.draws(rng)))
            if not taken or end == 0.5:
                break
