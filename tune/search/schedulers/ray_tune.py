"""Runs a Ray Tune `TrialScheduler` as a scheduler of ours, so that a journal can be replayed into it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import (
    FIFOScheduler,
    HyperBandScheduler,
    PopulationBasedTraining,
    PopulationBasedTrainingReplay,
    ResourceChangingScheduler,
    TrialScheduler,
)

from tune.protocol.messages import CONTINUE, Decision
from tune.search.outcome import tune_result
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.storage.trials import TrialState

# They save, copy, resize or stop other trials, through the private methods of Tune's controller.
_POPULATIONS = PopulationBasedTraining, PopulationBasedTrainingReplay
UNSUPPORTED = (HyperBandScheduler, ResourceChangingScheduler, *_POPULATIONS)


@dataclass(eq=False)
class _TuneTrial:
    """What a scheduler reads of Tune's `Trial`."""

    trial_id: str
    config: dict[str, Any]
    status: str = Trial.RUNNING
    last_result: dict[str, Any] = field(default_factory=dict)

    def is_finished(self) -> bool:
        return self.status in (Trial.TERMINATED, Trial.ERROR)

    def __str__(self) -> str:
        return self.trial_id


class _TuneController:
    """What a scheduler may ask of Tune's controller."""

    def __init__(self) -> None:
        self.trials: dict[int, _TuneTrial] = {}

    def get_trials(self) -> list[_TuneTrial]:
        return [*self.trials.values()]

    def get_live_trials(self) -> set[_TuneTrial]:
        return {trial for trial in self.trials.values() if not trial.is_finished()}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"tune_controller.{name} is not available here. A scheduler can call get_trials and "
            "get_live_trials, and act through what it returns"
        )


class TuneScheduler(Scheduler):
    """Shows a Tune scheduler our trials as Tune's, and translates its answers."""

    def __init__(self, scheduler: TrialScheduler, name: str, metric: str, mode: str) -> None:
        self._scheduler: Any = scheduler
        self._name = name
        self._controller = _TuneController()
        scheduler.set_search_properties(metric, mode)  # it declines if its constructor was given them

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        known = self._known(trial)
        if known.is_finished():  # it has been overruled, as for the baseline
            return CONTINUE
        answer = self._tell_result(known, trial)
        if answer == TrialScheduler.STOP:
            self._finish(known, failed=False)
            return Decision("stop", f"{self._name} decided so")
        if answer == TrialScheduler.PAUSE:
            known.status = Trial.PAUSED
            return Decision("pause", f"{self._name} paused it")
        if answer != TrialScheduler.CONTINUE:
            raise ValueError(f"on_trial_result returned {answer!r}. Return CONTINUE, PAUSE or STOP")
        return CONTINUE

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> Iterable[tuple[TrialState, Decision]]:
        # Tune's own order takes a pending trial first, and one is pending for as long as new ones can come.
        if type(self._scheduler).choose_trial_to_run is FIFOScheduler.choose_trial_to_run:
            return super().review(paused, sweep)
        for number, known in self._controller.trials.items():
            if not known.is_finished():
                known.status = Trial.PAUSED if sweep.trials[number].paused else Trial.RUNNING
        chosen = self._scheduler.choose_trial_to_run(self._controller)
        return [(trial, CONTINUE) for trial in paused if chosen is self._known(trial)]

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        known = self._known(trial)
        if known.is_finished():
            return
        if trial.training.complete and known.last_result.get("training_iteration") != trial.epoch:
            self._tell_result(known, trial)  # nothing is decided after the last epoch, but it is a result
        self._finish(known, failed=trial.score is None)

    def _known(self, trial: TrialState) -> _TuneTrial:
        if trial.number not in self._controller.trials:
            known = self._controller.trials[trial.number] = _TuneTrial(f"{trial.number:04d}", trial.params)
            self._scheduler.on_trial_add(self._controller, known)
        return self._controller.trials[trial.number]

    def _tell_result(self, known: _TuneTrial, trial: TrialState) -> str:
        known.status, result = Trial.RUNNING, tune_result(trial) | {"trial_id": known.trial_id}
        answer = self._scheduler.on_trial_result(self._controller, known, result)
        known.last_result = result
        return str(answer)

    def _finish(self, known: _TuneTrial, failed: bool) -> None:
        if failed:
            self._scheduler.on_trial_error(self._controller, known)
        else:
            self._scheduler.on_trial_complete(self._controller, known, known.last_result)
        known.status = Trial.ERROR if failed else Trial.TERMINATED
