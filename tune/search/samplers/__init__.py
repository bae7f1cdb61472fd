"""The samplers of a space file. Each suggestion depends only on the record, the seed and the number."""

import random
from collections.abc import Iterable
from typing import Any, Protocol

from tune.config import SweepConfig
from tune.storage.state import SweepState


class Sampler(Protocol):
    def suggest(self, state: SweepState, number: int) -> Iterable[dict[str, Any]]:
        """Candidates for trial `number`. It takes the first that is new, or else is drawn at random."""


def make_sampler(config: SweepConfig) -> Sampler | None:
    """None for the grid, which is walked in order."""
    match config.sampler.type:
        case "grid":
            return None
        case "random":
            return RandomSampler()
        case "qmc":
            return QuasiRandomSampler(config)
    # Imported here, so that the plan is on the screen before Optuna has loaded.
    from tune.search.samplers.ask_and_tell import EvolutionSampler
    from tune.search.samplers.optuna_history import OptunaSampler

    return (EvolutionSampler if config.sampler.type == "cmaes" else OptunaSampler)(config)


class RandomSampler:
    def suggest(self, state: SweepState, number: int) -> list[dict[str, Any]]:
        return []


class QuasiRandomSampler:
    """Spreads trials evenly over all axes. Optuna's leaves choices and conditional ranges to chance."""

    def __init__(self, config: SweepConfig) -> None:
        from scipy.stats import qmc

        self._params = config.params
        options = config.sampler.options
        sequence = qmc.Halton if options.get("qmc_type") == "halton" else qmc.Sobol
        seed = random.Random(config.seed).getrandbits(32)
        self._engine = sequence(
            max(1, len(self._params.axes)), scramble=options.get("scramble", True), rng=seed
        )

    def suggest(self, state: SweepState, number: int) -> list[dict[str, Any]]:
        index = sum(trial.origin == "sampled" for trial in state.trials[:number])
        engine = self._engine.reset().fast_forward(index) if index else self._engine.reset()
        quantiles = dict(zip(self._params.axes, engine.random(1)[0].tolist(), strict=False))
        return [self._params.draw(lambda axis: axis.at(quantiles[axis]))]
