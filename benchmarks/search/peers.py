"""Optuna's and Ray Tune's stock set-ups, with their own samplers, pruners and schedulers."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from optuna import pruners
from optuna.distributions import IntDistribution

from benchmarks.search.curves import EPOCHS
from benchmarks.search.replay import Cell, Tuner

optuna.logging.set_verbosity(optuna.logging.ERROR)


class OnOptuna:
    def __init__(self, pruner: Callable[[], pruners.BasePruner], shape: Cell, seed: int) -> None:
        sampler = optuna.samplers.TPESampler(seed=seed)
        self._study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=pruner())
        self._shape = shape

    def work(self, table: np.ndarray) -> Iterator[float]:
        while True:
            trial = self._study.ask()
            cell = tuple(trial.suggest_int(f"p{axis}", 0, size - 1) for axis, size in enumerate(self._shape))
            for epoch, value in enumerate(table[cell].tolist(), 1):
                yield value
                trial.report(value, epoch)
                if np.isnan(value) or (epoch < EPOCHS and trial.should_prune()):
                    self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            else:
                self._study.tell(trial, float(table[cell].min()))


class OnTune:
    """ASHAScheduler, with OptunaSearch or with Tune's default, which is random search."""

    def __init__(self, with_optuna: bool, shape: Cell, seed: int) -> None:
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        config: Any = {f"p{axis}": IntDistribution(0, size - 1) for axis, size in enumerate(shape)}
        sampler = (
            optuna.samplers.TPESampler(seed=seed) if with_optuna else optuna.samplers.RandomSampler(seed)
        )
        self._search = OptunaSearch(config, "error", "min", sampler=sampler)
        self._asha = ASHAScheduler("epoch", "error", "min", max_t=EPOCHS, grace_period=1, reduction_factor=3)
        self._ids = map(str, itertools.count())

    def work(self, table: np.ndarray) -> Iterator[float]:
        controller: Any = None
        for name in self._ids:
            trial: Any = SimpleNamespace(trial_id=name)
            params = self._search.suggest(name) or {}
            self._asha.on_trial_add(controller, trial)
            for epoch, value in enumerate(table[tuple(params[key] for key in sorted(params))].tolist(), 1):
                yield value
                result = {"epoch": epoch, "training_iteration": epoch, "error": value}
                if np.isnan(value) or self._asha.on_trial_result(controller, trial, result) == "STOP":
                    break
            # As a careful user would have it, a NaN ends the trial. The scheduler would let it go on.
            self._search.on_trial_complete(name, None if np.isnan(value) else result, error=np.isnan(value))


PEERS: dict[str, Callable[[Cell, int], Tuner]] = {
    "Optuna: TPE, median pruner": partial(OnOptuna, pruners.MedianPruner),
    "Optuna: TPE, successive halving": partial(OnOptuna, partial(pruners.SuccessiveHalvingPruner, 1, 3)),
    "Optuna: TPE, Hyperband": partial(OnOptuna, partial(pruners.HyperbandPruner, 1, EPOCHS, 3)),
    "Ray Tune: random, ASHA": partial(OnTune, False),
    "Ray Tune: Optuna's TPE, ASHA": partial(OnTune, True),
}
