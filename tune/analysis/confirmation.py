"""Confirms the winner: compares the finalists on fresh seeds, and tests its lead against the noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, stdev

from tune.config import SweepConfig
from tune.storage.reruns import Rerun
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_CHANCE = 0.05


@dataclass(frozen=True)
class Finalist:
    """One of the best trials, or the baseline, with its runs on fresh seeds."""

    trial: TrialState
    runs: list[TrialState]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]

    @property
    def stable(self) -> bool:
        """No seed diverged or failed."""
        return len(self.scores) == len(self.runs)

    @property
    def mean(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def spread(self) -> float | None:
        return stdev(self.scores) if len(self.scores) > 1 else None


@dataclass(frozen=True)
class Lead:
    """The chosen finalist's lead over another finalist."""

    over: Finalist
    size: float
    # The lead that chance exceeds only once in twenty times.
    noise: float

    @property
    def clear(self) -> bool:
        return self.size > self.noise


@dataclass(frozen=True)
class Confirmation:
    """The result of training the finalists on fresh seeds."""

    seeds: int
    # The stable ones first, from the best mean to the worst.
    finalists: list[Finalist]
    # Over the runner-up, and over the defaults if they are neither first nor second.
    leads: list[Lead]
    # The seeds changed nothing, so the noise is unknown.
    identical: bool
    # The lines at which the trainable set the same seed in every run, so the noise is underestimated.
    fixed_seeds: list[str]

    @property
    def choice(self) -> Finalist | None:
        return self.finalists[0] if self.finalists[0].stable else None


def wanted_for_confirmation(config: SweepConfig, state: SweepState) -> list[Rerun]:
    if config.confirm is None or state.best is None:
        return []
    top = config.confirm.top
    trials = state.front[:top] if state.objective.others else state.leaders(top)
    if config.compare:
        trials = [ranked[0] for ranked in state.ranked_by_option().values()]
        trials += [state.best] * (state.best.option is None)  # a resume has removed its option
    if state.baseline is not None and all(trial is not state.baseline for trial in trials):
        trials.append(state.baseline)
    # Each run has all its repeats, which take the seeds after its own.
    offsets = (count * state.objective.repeats for count in range(1, config.confirm.seeds + 1))
    seeds = [(config.seed + offset) % 2**32 for offset in offsets]
    return [Rerun("confirm", trial.number, seed) for trial in trials for seed in seeds]


def confirmation(
    config: SweepConfig, state: SweepState, ended: Mapping[Rerun, TrialState]
) -> Confirmation | None:
    """The confirmation's result, or None until all its reruns have ended."""
    wanted = wanted_for_confirmation(config, state)
    if config.confirm is None or not wanted or any(rerun not in ended for rerun in wanted):
        return None
    finalists = [
        Finalist(state.trials[number], [ended[rerun] for rerun in wanted if rerun.trial == number])
        for number in dict.fromkeys(rerun.trial for rerun in wanted)
    ]
    cost = state.objective.cost
    finalists.sort(key=lambda one: (not one.stable, cost(one.mean or 0.0) if one.stable else 0))
    stable = [one for one in finalists if one.stable]
    rivals = stable[1:2] + [one for one in stable[2:] if one.trial is state.baseline]
    # The best of several is ahead of the defaults by chance more often than one alone would be.
    leads = [
        lead_over(stable[0], rival, len(stable) - 1 if index else 1) for index, rival in enumerate(rivals)
    ]
    identical = bool(stable) and all(len({_curves(run) for run in one.runs}) == 1 for one in stable)
    return Confirmation(config.confirm.seeds, finalists, leads, identical, _fixed_seeds(finalists))


def _fixed_seeds(finalists: list[Finalist]) -> list[str]:
    common = (set.intersection(*({*run.own_seeds.items()} for run in one.runs)) for one in finalists)
    return sorted({line for seeds in common for line, _ in seeds})


def lead_over(first: Finalist, other: Finalist, comparisons: int) -> Lead:
    """Compare two finalists by Welch's two-sided test, which allows them different variances."""
    from scipy.special import stdtrit  # here, since only a confirmed sweep should pay for the import

    seeds, size = len(first.scores), abs(fmean(first.scores) - fmean(other.scores))
    variances = [stdev(one.scores) ** 2 / seeds for one in (first, other)]
    if not (total := sum(variances)):
        return Lead(other, size, 0.0)
    freedom = (seeds - 1) / sum((variance / total) ** 2 for variance in variances)
    return Lead(other, size, float(stdtrit(freedom, 1 - _CHANCE / 2 / comparisons)) * math.sqrt(total))


def _curves(run: TrialState) -> tuple[float, ...]:
    """Only the metric and the losses, for timings differ even where training does not."""
    metric = run.objective.metric
    values = (pair for done in run.epochs for pair in done.values.items())
    return tuple(value for name, value in values if name == metric or name.endswith("loss"))
