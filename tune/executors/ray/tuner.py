"""Runs the search through Ray Tune: its searcher suggests when a slot is free, its scheduler is ASHA."""

import logging
import time
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from tune.errors import SweepError
from tune.executors.ray.connection import Cluster
from tune.executors.ray.dispatcher import Dispatcher
from tune.executors.ray.relay import Relay


class _Part:
    """Tune pickles its parts for a `restore` that is never used here, as the sweep folder is the record."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def __getstate__(self) -> dict[str, Any]:
        return {}


class SlotSearcher(_Part, Searcher):
    def suggest(self, trial_id: str) -> Any:
        dispatcher = self._dispatcher
        while not dispatcher.done:
            if assigned := dispatcher.assign(trial_id):
                slot, job = assigned
                return {"trial": job.number, "slot": slot.number, "mailbox": dispatcher.pool.mailbox}
            if dispatcher.busy:
                return None
            # With nothing running, Tune would ask again only after a whole second.
            time.sleep(0.02)
            dispatcher.tick()
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass  # the sampler learns from the record

    def save(self, checkpoint_path: str) -> None:
        pass


class VerdictScheduler(_Part, FIFOScheduler):
    """A verdict goes to the workers, who end their loop. Tune's trial stops only when they have."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        messages = result["letters"]
        over = self._dispatcher.deliver(trial.trial_id, messages)
        messages.clear()  # Tune holds on to each trial's last result
        return TrialScheduler.STOP if over else TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._dispatcher.drop(trial.trial_id)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. The inherited method would scan every trial on each step."""


class _Clock(_Part, tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._dispatcher.start_clock(trial.trial_id)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._dispatcher.tick()


class _Abort(_Part, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._dispatcher.aborted


def run_tuner(dispatcher: Dispatcher, cluster: Cluster) -> None:
    # It would list every trial for the lack of Tune's own result files, which are turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    tuner = tune.Tuner(
        tune.with_resources(Relay, _beside_driver()),
        tune_config=tune.TuneConfig(
            search_alg=SlotSearcher(dispatcher),
            scheduler=VerdictScheduler(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: "relay",
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=str(cluster.scratch),
            callbacks=[_Clock(dispatcher)],
            stop=_Abort(dispatcher),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    tuner.fit()
    if dispatcher.error is not None:
        raise dispatcher.error
    if not dispatcher.done:
        raise SweepError("Ray Tune ended before the sweep did.")


def _beside_driver() -> tune.PlacementGroupFactory:
    """A relay asks for a sliver of the driver's node in place of a CPU."""
    own = ray.get_runtime_context().get_node_id()
    address = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == own)
    # The id as well, since several nodes can have one address.
    return tune.PlacementGroupFactory(
        [{f"node:{address}": 0.0001}], bundle_label_selector=[{"ray.io/node-id": own}]
    )
