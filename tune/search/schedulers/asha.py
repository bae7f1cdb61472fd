"""Asynchronous successive halving: a trial continues while it is among the best that reached its rung.

With promotion, one that is not among them yet is paused, and may continue later, as in Li et al. (2020).
Promoting sooner than that finds worse winners on the public tables.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tune.config.settings import Asha
from tune.protocol.messages import CONTINUE, Decision
from tune.search.outcome import behind_on_constraints
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.storage.trials import TrialState

TOO_FEW = "too few trials had come this far for one to go on"


class AshaScheduler(Scheduler):
    """Decides by a trial's rank at its rung."""

    def __init__(self, settings: Asha) -> None:
        self._settings = settings
        # Added to the factor while there are trials to come.
        self.strictness = 0.0

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        rung, point = trial.at_rung
        rivals, places = sweep.state.rivals(trial, rung), self._places(trial, sweep)
        last_in, _ = rivals[max(1, places) - 1]
        cutoff = sweep.cost(last_in.costs[0])
        # A tie continues: many metrics are flat at first, and say nothing yet.
        if places and point <= last_in:
            return Decision("continue", cutoff=cutoff)
        if point.violation > last_in.violation:
            return self._hold_back(trial, behind_on_constraints(trial))
        return self._hold_back(trial, None, cutoff) if places else self._hold_back(trial, TOO_FEW)

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> list[tuple[TrialState, Decision]]:
        """From the highest rung down, and the best first. Only `pool` trials stay paused at each rung."""
        decisions = [*self._decisions(paused, sweep)]
        all_wait = len(paused) == len(sweep.state.unfinished)
        is_idle = all_wait and all(decision.action != "continue" for _, decision in decisions)
        if is_idle and sweep.no_more_trials and sweep.best is None:
            # Those ahead have all missed the constraints. The sweep must not end while another may meet them.
            hope = next((trial for trial, _ in decisions if not trial.at_rung[1].infeasible), None)
            return [(trial, CONTINUE if trial is hope else decision) for trial, decision in decisions]
        return decisions

    def _decisions(
        self, paused: Sequence[TrialState], sweep: SweepView
    ) -> Iterator[tuple[TrialState, Decision]]:
        staying: Counter[tuple[int, int | None]] = Counter()
        for trial in sorted(paused, key=lambda trial: (-trial.at_rung[0], self._rank(trial, sweep))):
            decision, pool = self.on_epoch(trial, sweep), (trial.at_rung[0], trial.option)
            if decision.action == "pause" and not self._may_always_wait(trial, sweep):
                staying[pool] += 1
                if staying[pool] > self._settings.pool:
                    decision = replace(decision, action="stop")
            yield trial, decision

    def _places(self, trial: TrialState, sweep: SweepView) -> int:
        """How many of those at the trial's rung may go on."""
        factor, rivals = self._settings.factor, len(sweep.state.rivals(trial, trial.at_rung[0]))
        if not self._can_pause(trial):
            places = max(1, rivals // factor)  # it gets no second chance, so a rung's best always passes
        elif sweep.no_more_trials:
            places = math.ceil(rivals / factor)  # which takes the best to the last epoch
        else:
            return int(rivals / (factor + self.strictness))
        # A mean is of use only beside other means, so several trials get all their repeats.
        return max(places, min(factor, rivals)) if trial.between_repeats else places

    def _can_pause(self, trial: TrialState) -> bool:
        return self._settings.promote and trial.can_pause

    def _hold_back(self, trial: TrialState, reason: str | None, cutoff: float | None = None) -> Decision:
        return Decision("pause" if self._can_pause(trial) else "stop", reason, cutoff)

    def _rank(self, trial: TrialState, sweep: SweepView) -> tuple[object, ...]:
        return trial.at_rung[1]

    def _may_always_wait(self, trial: TrialState, sweep: SweepView) -> bool:
        return False
