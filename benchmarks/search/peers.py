"""The stock set-ups of Optuna, Ray Tune and Syne Tune, with their own samplers, pruners and schedulers."""

import itertools
import logging
from collections.abc import Iterator
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

from benchmarks.search.replay import Epoch
from benchmarks.tables import Rows, Task

optuna.logging.set_verbosity(optuna.logging.ERROR)
logging.getLogger("syne_tune").setLevel(logging.ERROR)


def _costs(task: Task, row: int) -> Iterator[tuple[int, float]]:
    return enumerate((task.arrays["curves"][row] * (1 if task.meta["mode"] == "min" else -1)).tolist(), 1)


class OnOptuna:
    """TPE, with successive halving from 1 epoch, by 3."""

    def __init__(self, task: Task, seed: int) -> None:
        sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.SuccessiveHalvingPruner(1, 3)
        self._task, self._study = task, optuna.create_study(sampler=sampler, pruner=pruner)

    def work(self, rows: Rows) -> Iterator[Epoch]:
        while True:
            trial, best = self._study.ask(), np.inf
            row = rows.of(trial.number, {name: trial.suggest_float(name, 0, 1) for name in self._task.names})
            for epoch, cost in _costs(self._task, row):
                yield Epoch(row, epoch)
                trial.report(cost, epoch)
                best = min(best, cost)
                if np.isnan(cost) or (epoch < self._task.epochs and trial.should_prune()):
                    self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            else:
                self._study.tell(trial, best)


class OnTune:
    """ASHAScheduler with OptunaSearch."""

    def __init__(self, task: Task, seed: int) -> None:
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        space: Any = {name: FloatDistribution(0, 1) for name in task.names}
        self._search = OptunaSearch(space, "cost", "min", sampler=optuna.samplers.TPESampler(seed=seed))
        self._asha = ASHAScheduler("epoch", "cost", "min", task.epochs, grace_period=1, reduction_factor=3)
        self._task, self._numbers = task, itertools.count()

    def work(self, rows: Rows) -> Iterator[Epoch]:
        controller: Any = None
        for number in self._numbers:
            trial: Any = SimpleNamespace(trial_id=str(number))
            row = rows.of(number, self._search.suggest(trial.trial_id) or {})
            self._asha.on_trial_add(controller, trial)
            for epoch, cost in _costs(self._task, row):
                yield Epoch(row, epoch)
                result = {"epoch": epoch, "training_iteration": epoch, "cost": cost}
                # As a careful user would have it, a NaN ends the trial. The scheduler would let it go on.
                if np.isnan(cost) or self._asha.on_trial_result(controller, trial, result) == "STOP":
                    break
            self._search.on_trial_complete(trial.trial_id, None if np.isnan(cost) else result, np.isnan(cost))


class OnSyneTune:
    """ASHACQR. It needs `pip install syne-tune xgboost`."""

    def __init__(self, task: Task, seed: int) -> None:
        from syne_tune.config_space import uniform
        from syne_tune.optimizer.baselines import ASHACQR

        space = {name: uniform(0, 1) for name in task.names}
        self._scheduler = ASHACQR(
            space, metric="cost", time_attr="epoch", max_t=task.epochs, random_seed=seed
        )
        self._task, self._numbers = task, itertools.count()

    def work(self, rows: Rows) -> Iterator[Epoch]:
        from syne_tune.backend.trial_status import Trial

        for number in self._numbers:
            trial = Trial(number, self._scheduler.suggest().config, datetime.min)
            row = rows.of(number, trial.config)
            self._scheduler.on_trial_add(trial)
            for epoch, cost in _costs(self._task, row):
                yield Epoch(row, epoch)
                if np.isnan(cost):
                    self._scheduler.on_trial_error(trial)
                    break
                if self._scheduler.on_trial_result(trial, {"epoch": epoch, "cost": cost}) == "STOP":
                    self._scheduler.on_trial_remove(trial)
                    break
            else:
                self._scheduler.on_trial_complete(trial, {"epoch": epoch, "cost": cost})
