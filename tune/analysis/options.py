"""Under `compare`: each option's best, whether their gap is real, and whether the test was fair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from tune.analysis.advice import widened
from tune.analysis.confirmation import Confirmation, Finalist, lead_over
from tune.analysis.dimensions import Dimension, option_names
from tune.config.compared import ComparedChoice
from tune.space import look_up
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_FEWEST_TRIALS, _MANY_FAILED, _NEAR_BOUND = 5, 0.3, 0.1


@dataclass(frozen=True)
class Option:
    """One option of the compared choice."""

    index: int
    # As `summary.json` has it: the option itself, or its branch's name.
    value: Any
    trials: list[TrialState]
    # Those that can win, from the best on.
    ranked: list[TrialState]

    @property
    def best(self) -> TrialState | None:
        return next(iter(self.ranked), None)

    @property
    def failed(self) -> int:
        return sum(trial.status in ("failed", "diverged") for trial in self.trials)


@dataclass(frozen=True)
class Doubts:
    """Why an option may be better than its best trial shows."""

    option: Option
    is_short: bool
    has_failures: bool
    # The ranges at whose bound its best trials lie, with True for the upper one.
    at_bounds: list[tuple[Dimension, bool]]
    is_improving: bool

    def __bool__(self) -> bool:
        return self.is_short or self.has_failures or bool(self.at_bounds) or self.is_improving


@dataclass(frozen=True)
class Verdict:
    """How the two leading options compare."""

    # From the best on: by their fresh seeds if they have any, and else by their best trials.
    options: list[Option]
    finalists: dict[int, Finalist]
    gap: float | None
    # The gap that seeds and the luck of the search could make. None without fresh seeds.
    noise: float | None
    doubts: list[Doubts]

    @property
    def is_clear(self) -> bool:
        return self.gap is not None and self.noise is not None and self.gap > self.noise


def options_of(compared: ComparedChoice, state: SweepState) -> list[Option]:
    """In the order of the space."""
    ranked, names, found = state.ranked_by_option(), option_names(compared.node), []
    for index, node in enumerate(compared.node.options):
        value = node.complete() if node.is_constant() and not node.children() else names[index]
        value = look_up(node.complete(), compared.key) if compared.key else value
        trials = [trial for trial in state.trials if trial.option == index]
        found.append(Option(index, value, trials, ranked.get(index, [])))
    return found


def verdict(
    compared: ComparedChoice,
    state: SweepState,
    dimensions: Sequence[Dimension],
    confirmed: Confirmation | None,
) -> Verdict:
    options, cost = options_of(compared, state), state.objective.cost
    # The defaults are a finalist too, and may be their option's best on fresh seeds.
    finalists = {
        one.trial.option: one
        for one in (confirmed.finalists[::-1] if confirmed else ())
        if one.trial.option is not None
    }
    for index, one in finalists.items():
        options[index] = replace(
            options[index], ranked=sorted(options[index].ranked, key=lambda trial: trial is not one.trial)
        )

    def standing(option: Option) -> tuple[int, float]:
        if option.best is None or option.best.score is None:
            return 2, 0.0
        fresh = finalists.get(option.index)
        return (0, cost(fresh.mean or 0.0)) if fresh and fresh.stable else (1, cost(option.best.score))

    options.sort(key=standing)
    (kind, first), (other_kind, second) = map(standing, options[:2])
    gap, noise = second - first if kind == other_kind < 2 else None, None
    if confirmed and gap is not None and kind == 0 and not (confirmed.identical or confirmed.fixed_seeds):
        seeds = lead_over(finalists[options[0].index], finalists[options[1].index], len(options) - 1).noise
        # Fresh seeds compare two settings. With more luck, the loser's search could have found a better one.
        noise = seeds + _luck_of_search(options[1])
    doubts = [
        _doubts(option, dimensions, standing(option)[1] - first if place else gap or 0.0)
        for place, option in enumerate(options)
    ]
    return Verdict(options, finalists, gap, noise, [one for one in doubts if one])


def _luck_of_search(option: Option) -> float:
    """The step from its second best finished trial to its best, which is about the next step's size."""
    scores = [
        trial.score for trial in option.ranked if trial.status == "completed" and trial.score is not None
    ]
    return abs(scores[0] - scores[1]) if len(scores) > 1 else 0.0


def _doubts(option: Option, dimensions: Sequence[Dimension], gap: float) -> Doubts:
    trials, best = option.trials, option.best
    is_short = len(trials) < _FEWEST_TRIALS and any(
        trials[0].number in d.values for d in dimensions if trials and not d.options
    )
    has_failures = option.failed >= max(2, _MANY_FAILED * len(trials))
    at_bounds = []
    for dimension in dimensions if best else ():
        places = [
            dimension.fraction(dimension.values[t.number])
            for t in option.ranked[:3]
            if t.number in dimension.values
        ]
        if dimension.has_bounds and best and best.number in dimension.values:
            high = places[0] > 0.5
            is_near = abs(high - places[0]) < _NEAR_BOUND and abs(high - median(places)) < 2 * _NEAR_BOUND
            at_bounds += [(dimension, high)] * bool(is_near and widened(dimension, high))
    # Its last third of trials has gained enough to matter beside the gap.
    early = [t for t in option.ranked if t.number <= trials[len(trials) * 2 // 3 - 1].number]
    gain = abs((best.score or 0) - (early[0].score or 0)) if best and early else 0.0
    return Doubts(option, is_short or not best, has_failures, at_bounds, not is_short and gain > abs(gap) / 2)
