"""ASHA that checks itself: it trains some slow starters on, and more of them the more often they catch up.

Curves are not smoothed at the rungs, and the sampler uses no quantile regression: on the noisy curves of
ARLBench, neither found better winners.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist, median
from typing import TypeGuard

from tune.protocol.messages import CONTINUE, Decision
from tune.search.early_results import EarlyResults, cost_at, early_results, final_point
from tune.search.model.encoding import Encoding
from tune.search.model.finals import Finals
from tune.search.schedulers.asha import AshaScheduler
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.space import SearchSpace
from tune.space.tree import Choice, searched_in
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_CHECK = Decision("continue", is_check=True)
_HOPELESS = "it was trained on as a check, and was still behind where the good trials had started"
# Below this share of checks, early results are trusted, and the rungs grow stricter.
_TRUSTED = 0.18
# How much of what the running checks have yet to train counts as spent. With none, all slots would take one.
_AHEAD = 0.3
# While early results are in doubt, one check in so many is never given up.
_ONE_IN = 3
_MOST_OPTIONS, _TRIALS_OF_AN_OPTION, _RECENT = 6, 6, 8

Option = tuple[Choice, float]


class AdaptiveScheduler(Scheduler):
    """Adds checks to the decisions of an ASHA. What it keeps is only a cache of what the record gives."""

    def __init__(self, asha: AshaScheduler, space: SearchSpace) -> None:
        self._asha, self._space, self._finals = asha, space, Finals(Encoding(space))
        self._known_at: object = None
        self._early = EarlyResults()
        # Each trial's options, among the few of a choice that is not of numbers; and how many have had each.
        self._options: list[list[Option]] = []
        self._tried: Counter[Option] = Counter()
        self._trained_out: set[Option] = set()

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        state = self._follow(sweep.state)
        decision = self._asha.on_epoch(trial, sweep)
        if decision.action == "continue" or not _may_be_checked(trial):
            return decision
        if trial.checked_at is not None:
            return Decision("stop", _HOPELESS) if self._is_hopeless(trial, state) else CONTINUE
        # One that cannot wait gets no later look.
        return _CHECK if decision.action == "stop" and self._is_worth_it_now(trial, state) else decision

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> list[tuple[TrialState, Decision]]:
        state = self._follow(sweep.state)
        decisions = self._asha.review(paused, sweep)
        held = [trial for trial, one in decisions if one.action != "continue" and _may_be_checked(trial)]
        if not (held and self._early.share):
            return decisions
        # Beside the pool, the best of each overlooked option may wait, and so may the next check.
        overlooked = self._overlooked(held, state)
        check = next(
            (t for t, count in overlooked if sweep.no_more_trials or count >= _TRIALS_OF_AN_OPTION), None
        )
        if check is None and self._is_due(state):
            had = Counter(trial.option for trial in state.checks)  # compared options get their turns
            check = min(held, key=lambda trial: (had[trial.option], self._hope(trial, state)))
        beyond = [trial for trial, one in decisions if one.action == "stop" and _may_be_checked(trial)]
        next_check = min(beyond, key=lambda trial: self._hope(trial, state), default=None)
        waiting = {trial.number for trial in (next_check, *(trial for trial, _ in overlooked)) if trial}
        others = [
            (trial, replace(one, action="pause") if trial.number in waiting else one)
            for trial, one in decisions
            if trial is not check
        ]
        return [*others, (check, _CHECK)] if check else others

    def _follow(self, state: SweepState) -> SweepState:
        if (key := (len(state.results), len(state.trained_out), len(state.trials))) == self._known_at:
            return state
        self._known_at, self._early = key, early_results(state)
        self._asha.strictness = max(0.0, 1 - self._early.share / _TRUSTED) if self._early.share else 0.0
        for trial in state.trials[len(self._options) :]:
            self._options.append(
                [(node, at) for node, at in searched_in(self._space.root, trial.params) if _is_few(node)]
            )
            self._tried.update(self._options[-1])
        if len(self._trained_out) < len(self._tried):
            self._trained_out = {
                one for t in state.trained_out if final_point(t) for one in self._options[t.number]
            }
        return state

    def _is_due(self, state: SweepState) -> bool:
        going = (trial for trial in state.unfinished.values() if trial.checked_at is not None)
        ahead = _AHEAD * sum(trial.max_epochs - trial.epoch for trial in going if not trial.repeats_done)
        return state.epochs_of_checks + ahead + 1 <= self._early.share * (state.epochs_trained + ahead)

    def _hope(self, trial: TrialState, state: SweepState) -> float:
        """Lower for a trial that could end well, and that is not far behind."""
        rung = max(trial.rung_points)
        rivals = state.rivals(trial, rung)
        place = (bisect_left(rivals, (trial.rung_points[rung], -1)) + 0.5) / (len(rivals) + 0.5)
        return self._finals.of_trial(state, trial) + NormalDist().inv_cdf(place)

    def _overlooked(self, held: list[TrialState], state: SweepState) -> list[tuple[TrialState, int]]:
        """For each option that no trial takes to the end: its best trial here, and how many it has had."""
        if not (lacking := self._tried.keys() - self._trained_out):
            return []
        going = (t for t in state.unfinished.values() if not t.paused and (t.decisions or t.is_unjudged))
        checks = (trial for trial in state.checks if trial.finished)  # each option gets one try
        lacking -= {one for trial in (*going, *checks) for one in self._options[trial.number]}
        best: dict[Option, TrialState] = {}
        for trial in sorted(held, key=lambda trial: (-trial.at_rung[0], trial.at_rung[1])):
            best = dict.fromkeys((one for one in self._options[trial.number] if one in lacking), trial) | best
        return sorted(
            ((trial, self._tried[one]) for one, trial in best.items()), key=lambda pair: pair[0].number
        )

    def _is_worth_it_now(self, trial: TrialState, state: SweepState) -> bool:
        if any(count >= _TRIALS_OF_AN_OPTION // 2 for _, count in self._overlooked([trial], state)):
            return True
        if not (self._early.share and self._is_due(state)):
            return False
        recent = [other for other in state.finished[-_RECENT:] if other.was_stopped and other.rung_points]
        return not recent or self._hope(trial, state) <= median(self._hope(other, state) for other in recent)

    def _is_hopeless(self, trial: TrialState, state: SweepState) -> bool:
        """By the second rung it must match the first rung's best third, then its best ninth, and so on."""
        is_first_of_its_kind = not self._trained_out.issuperset(self._options[trial.number])
        place = next(place for place, other in enumerate(state.checks) if other is trial)
        if is_first_of_its_kind or (self._early.share > _TRUSTED and place % _ONE_IN == 0):
            return False
        starts = state.rivals(trial, min(trial.rung_points))
        return trial.at_rung[1].costs[0] > cost_at(starts, 3.0 ** (1 - len(trial.rung_points)))


def _may_be_checked(trial: TrialState) -> bool:
    return not (trial.repeats_done or trial.at_rung[1].infeasible)


def _is_few(node: object) -> TypeGuard[Choice]:
    return isinstance(node, Choice) and 1 < len(node.options) <= _MOST_OPTIONS and not node.is_of_numbers()
