"""The samplers that learn nothing: random and quasi-random."""

import random
from itertools import islice
from typing import Any

from tune.config import SweepConfig
from tune.search.samplers.base import Sampler
from tune.search.sweep_view import SweepView


class RandomSampler(Sampler):
    """Leaves every trial to the proposer's own random draw."""

    def candidates(self, sweep: SweepView) -> list[dict[str, Any]]:
        return []  # so it is drawn at random


class QuasiRandomSampler(Sampler):
    """Spreads trials evenly over all axes. Optuna's leaves choices and conditional ranges to chance."""

    def __init__(self, config: SweepConfig) -> None:
        from scipy.stats import qmc

        self._params = config.params
        options = config.sampler.options
        sequence = qmc.Halton if options.get("qmc_type") == "halton" else qmc.Sobol
        seed = random.Random(config.seed).getrandbits(32)
        axes = self._params.axes
        engine = sequence(max(1, len(axes)), scramble=options.get("scramble", True), rng=seed)

        def next_point() -> dict[str, Any]:
            quantiles = dict(zip(axes, engine.random(1)[0].tolist(), strict=False))
            return self._params.draw(lambda axis: axis.at(quantiles[axis]))

        self._sequence, self._points = config.rules.among(iter(next_point, None)), list[dict[str, Any]]()

    def candidates(self, sweep: SweepView) -> list[dict[str, Any]]:
        index = sum(trial.origin == "sampled" for trial in sweep.trials)
        self._points += islice(self._sequence, max(0, index + 1 - len(self._points)))
        return self._points[index : index + 1]
