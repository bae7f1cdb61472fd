"""The scheduler protocol."""

from collections.abc import Iterable, Sequence

from tune.protocol.messages import CONTINUE, Decision
from tune.search.sweep_view import SweepView
from tune.storage.trials import TrialState


class Scheduler:
    """Decides how long each trial trains. This base class lets every trial run to the end.

    A resume calls `on_epoch` and `on_trial_end` again for what the journal holds, so a subclass may keep
    state in its attributes. Its answers to those calls are not used.

    Example:
        class Patience(tune.Scheduler):
            def on_epoch(self, trial, sweep):
                return tune.Decision("stop" if trial.epoch - trial.best_epoch > 2 else "continue")
    """

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        """Says whether a trial continues, pauses or stops after an epoch that reported the metric.

        Args:
            trial: The trial, with the epoch already counted.
            sweep: All trials so far, and the metric.
        """
        return CONTINUE

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> Iterable[tuple[TrialState, Decision]]:
        """Says which paused trials to run next, in order, and which to stop. Others stay paused.

        It is called often, and must change nothing. By default they run once no new trial is left.

        Args:
            paused: The paused trials, by number.
            sweep: All trials so far, and the metric.
        """
        return [(trial, CONTINUE) for trial in paused if sweep.no_more_trials]

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        """Hears that a trial has ended for good."""
