"""ASHA for a sweep that learns from earlier ones, for as long as its results agree with them."""

import math

import numpy as np

from tune.config.settings import Asha
from tune.protocol.messages import CONTINUE, Decision
from tune.search.model.curves import normal_scores
from tune.search.model.transfer import Transfer
from tune.search.schedulers.asha import AshaScheduler
from tune.search.sweep_view import SweepView
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_TRUSTED, _TRIALS_TO_HURRY = 0.4, 6


class GuidedScheduler(AshaScheduler):
    """Credits a trial with the ground that its like made up later in the earlier sweeps.

    It also rounds the places up from the second rung on, since the first trials are likely among the best.
    """

    def __init__(self, settings: Asha, transfer: Transfer) -> None:
        super().__init__(settings)
        self._transfer = transfer
        # Worked out from so many results, which are asked about far more often than they change.
        self._known_at, self._weights = -1, np.zeros(0)
        self._orders: dict[int, dict[int, int] | None] = {}

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        plain = super().on_epoch(trial, sweep)
        if (order := self._order(trial, sweep)) is None:
            return plain
        places, point = self._places(trial, sweep), trial.at_rung[1]
        # The best at a rung never waits for the sake of a prediction.
        if order[trial.number] < places or (
            places and point <= sweep.state.rung_points[trial.at_rung[0]][0][0]
        ):
            return CONTINUE
        if plain.action != "continue":
            return plain
        return self._hold_back(trial, "in the earlier sweeps, trials like it fell behind later")

    def _places(self, trial: TrialState, sweep: SweepView) -> int:
        places, rung = super()._places(trial, sweep), trial.at_rung[0]
        is_first = rung <= min(sweep.state.objective.rungs, default=math.inf)
        if is_first or len(sweep.trials) < _TRIALS_TO_HURRY or self._order(trial, sweep) is None:
            return places
        return max(places, math.ceil(len(sweep.state.rung_points[rung]) / self._settings.factor))

    def _rank(self, trial: TrialState, sweep: SweepView) -> tuple[object, ...]:
        order = self._order(trial, sweep)
        return trial.at_rung[1] if order is None else (order[trial.number],)

    def _order(self, trial: TrialState, sweep: SweepView) -> dict[int, int] | None:
        """How many at the trial's rung are expected to end ahead of each. None if history is no guide."""
        state, rung = sweep.state, trial.at_rung[0]
        if self._known_at != len(state.results) + len(state.finished):
            self._transfer.follow(state)
            self._known_at = len(state.results) + len(state.finished)
            self._weights, self._orders = self._transfer.weights(), {}
        if rung not in self._orders or trial.number not in (self._orders[rung] or [trial.number]):
            is_guided = not trial.between_repeats and self._weights.sum() >= _TRUSTED
            self._orders[rung] = self._expected_order(state, rung) if is_guided else None
        return self._orders[rung]

    def _expected_order(self, state: SweepState, rung: int) -> dict[int, int]:
        transfer = self._transfer
        transfer.follow(state)
        points, numbers = zip(*state.rung_points[rung], strict=True)
        violations, costs = np.array([(point.violation, point.costs[0]) for point in points]).T
        now = np.asarray(transfer.of_trials(math.log(rung) / math.log(state.objective.epochs)))
        later = (np.asarray(transfer.of_trials()) - now)[[*numbers]] @ self._weights
        expected = normal_scores(violations, normal_scores(costs) + later)
        return dict(zip(numbers, np.searchsorted(np.sort(expected), expected).tolist(), strict=True))
