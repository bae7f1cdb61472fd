"""Asynchronous successive halving: a trial continues while it is among the best that reached its rung.

With promotion, one that is not among them yet is paused, and may continue later, as in Li et al. (2020).
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tune.config.settings import Asha
from tune.protocol import Decision
from tune.search.outcome import below_cutoff
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.storage.state import TrialState


class AshaScheduler(Scheduler):
    """Decides by a trial's rank at its rung. It keeps no state."""

    def __init__(self, settings: Asha) -> None:
        self._settings = settings

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        rung, score = trial.at_rung
        rivals = sweep.state.rung_costs[rung]
        share, can_pause = len(rivals) / self._settings.factor, self._settings.promote and trial.can_pause
        if not can_pause:
            places = max(1, math.floor(share))  # it gets no second chance, so a rung's best always passes
        else:
            # Rounding up at the end takes the best to the last epoch.
            places = math.ceil(share) if sweep.no_more_trials else math.floor(share)
        cutoff = sweep.cost(rivals[max(1, places) - 1])
        # A tie continues: many metrics are flat at first, and say nothing yet.
        if places and sweep.cost(score) <= sweep.cost(cutoff):
            return Decision("continue", cutoff=cutoff)
        return Decision("pause" if can_pause else "stop", below_cutoff(score, rung, cutoff), cutoff)

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> Iterator[tuple[TrialState, Decision]]:
        """From the highest rung down, and the best first. Only `pool` trials stay paused at each rung."""
        staying: Counter[int] = Counter()
        for trial in sorted(paused, key=lambda trial: (-trial.at_rung[0], sweep.cost(trial.at_rung[1]))):
            decision, rung = self.on_epoch(trial, sweep), trial.at_rung[0]
            if decision.action == "pause":
                staying[rung] += 1
                if staying[rung] > self._settings.pool:
                    decision = replace(decision, action="stop")
            yield trial, decision
