"""The sampler protocol."""

from collections.abc import Iterable
from typing import Any

from tune.config import SweepConfig
from tune.search.sweep_view import SweepView
from tune.storage.events import Origin
from tune.storage.trials import TrialState

Params = dict[str, Any]


class NoMoreTrials(Exception):
    """The sampler has nothing left to try."""


class NotYet(Exception):
    """The sampler needs more time, or the result of a running trial."""


class Sampler:
    """Proposes each trial's parameters.

    A resume calls `suggest` and `on_trial_end` again for what the journal holds, so a subclass may keep
    state in its attributes. Its answers to those calls are not used.

    Example:
        class Halving(tune.Sampler):
            def suggest(self, sweep):
                return {"lr": 0.1 / 2 ** len(sweep.trials)}
    """

    def suggest(self, sweep: SweepView) -> Params | None:
        """Returns the next trial's parameters, or None if there is nothing left to try.

        Parameters that it leaves out get their defaults. It is asked again if they have been tried,
        or break a rule.

        Args:
            sweep: All trials so far, and the metric.
        """
        raise NotImplementedError("a Sampler needs the method suggest(self, sweep)")

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        """Hears that a trial has ended for good."""

    def candidates(self, sweep: SweepView) -> Iterable[Params]:
        """The next trial takes the first of these that is new. If none is, it is drawn at random."""
        while (params := self.suggest(sweep)) is not None:
            if not isinstance(params, dict):
                raise TypeError(f"suggest returned {params!r:.80}. Return a dict of parameters, or None")
            yield params
        raise NoMoreTrials


def first_trials(config: SweepConfig) -> list[tuple[Params, Origin]]:
    baseline: list[tuple[Params, Origin]] = []
    if config.params.has_defaults and (defaults := config.rules.defaults) is not None:
        baseline = [(defaults, "defaults")]
    return [*baseline, *((params, "listed") for params in config.first_trials)]
