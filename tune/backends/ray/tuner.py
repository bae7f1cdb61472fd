"""Runs the search as a Ray Tune experiment.

A Tune trial is one of ours: its `config` is the parameters, and each epoch is a result. Tune's `Searcher`
is the sweep's sampler, and its `TrialScheduler` the sweep's scheduler, both by way of the controller, which
records their answers. Jobs that are no trial of the search, such as reruns, run beside Tune, and so
do a trial's repeats after the first.
"""

import copy
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from tune.backends.ray.callbacks import UserCallbacks
from tune.backends.ray.compat import if_it_fits, keeping_tunes_actors
from tune.backends.ray.connection import Cluster
from tune.backends.ray.dispatcher import Dispatcher
from tune.backends.ray.relay import END, relay_for
from tune.errors import SweepError
from tune.protocol.job import Job
from tune.search import outcome
from tune.search.plugins import LoadedPlugin
from tune.system.invocation import in_notebook

_SECONDS_BETWEEN_TICKS = 0.1
# A free slot mostly waits for the sampler, whose answer sends no message.
_SECONDS_WHILE_IDLE = 0.02


@dataclass
class _Link:
    """A trial of the search, while its Tune trial lives."""

    number: int
    # These two come once Tune has asked for a suggestion, and has made a trial of it.
    trial_id: str | None = None
    trial: Any = None
    # Results that are on their way to Tune, and whether the last of them ends its trial.
    unread: int = 0
    ending: bool = False


def _is_tunes(job: Job) -> bool:
    return job.kind == "trial" and not job.trial.repeat


class Experiment:
    """Keeps Tune's trials in step with the controller's. All methods hold the dispatcher's lock."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self._record = dispatcher, dispatcher.controller.record
        self._links: dict[int, _Link] = {}
        self._new: deque[_Link] = deque()
        self._to_resume: deque[_Link] = deque()
        self.numbers: dict[str, int] = {}
        self._ended: set[int] = set()
        dispatcher.on_epoch = self._on_epoch

    def suggest(self, trial_id: str) -> Any:
        """Starts jobs until one is new to Tune. It waits here for as long as Tune has nothing else to do."""
        dispatcher = self.dispatcher
        with dispatcher.changed:
            while True:
                # Its relay is about to be free. Tune would start a process for a trial that came before that.
                if any(map(self._is_ending, self._links.values())):
                    return None
                while not self._new and (job := dispatcher.start_job()):
                    self._on_start(job)
                if self._new:
                    link = self._new.popleft()
                    link.trial_id, self.numbers[trial_id] = trial_id, link.number
                    return copy.deepcopy(self._record.state.trials[link.number].params)
                if dispatcher.done:
                    return Searcher.FINISHED
                if any(map(self._needs_tune, self._links.values())):
                    return None
                dispatcher.tick()
                is_idle = dispatcher.pool.idle() is not None
                dispatcher.changed.wait(_SECONDS_WHILE_IDLE if is_idle else _SECONDS_BETWEEN_TICKS)

    def on_trial_add(self, trial: Trial) -> None:
        with self.dispatcher.changed:
            self._links[self.numbers[trial.trial_id]].trial = trial

    def on_result(self, trial: Trial, epoch: int) -> str:
        """The scheduler's decision, as "continue", "pause" or "stop"."""
        number = self.numbers[trial.trial_id]
        with self.dispatcher.changed:
            # A worker waits only at a rung, so Tune may still be reading the epochs before that.
            is_latest = epoch == self._record.state.trials[number].epoch
            decision = self.dispatcher.decide(number) if is_latest else None
        return decision.action if decision else "continue"

    def on_result_read(self, trial: Trial) -> None:
        with self.dispatcher.changed:
            self._links[self.numbers[trial.trial_id]].unread -= 1

    def on_trial_gone(self, trial_id: str) -> None:
        """If its relay has died, the trial goes on beside Tune."""
        with self.dispatcher.changed:
            self._links.pop(number := self.numbers[trial_id], None)
            self._ended.add(number)
            self.dispatcher.decide(number)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Ends Tune's trials where ours have ended, and returns a paused one that has been promoted."""
        with self.dispatcher.changed:
            for link in [*self._links.values()]:
                if self._is_over(link) and link.trial.status == Trial.PAUSED:
                    tune_controller.stop_trial(link.trial)
                elif self._is_over(link):  # its relay waits for a result, and cannot be stopped meanwhile
                    link.ending = True
                    self.dispatcher.pool.post(END, link.trial_id)
            while self._to_resume:
                if (trial := self._to_resume.popleft().trial).status == Trial.PAUSED:
                    return trial
        return None

    def abort_if_due(self) -> bool:
        """Whether Tune is to stop now. It would wait ten seconds for a relay that waits for a result."""
        with self.dispatcher.changed:
            if aborted := self.dispatcher.aborted:
                for link in self._links.values():
                    self.dispatcher.pool.post(END, link.trial_id)
        return aborted

    def _on_start(self, job: Job) -> None:
        if not _is_tunes(job) or job.trial.number in self._ended:
            return
        if job.trial.number in self._links:
            self._to_resume.append(self._links[job.trial.number])
        else:
            self._new.append(self._links.setdefault(job.trial.number, _Link(job.trial.number)))

    def _on_epoch(self, job: Job) -> bool:
        link = self._links.get(job.trial.number) if _is_tunes(job) else None
        if link is None:
            return False
        trial = self._record.state.trials[job.trial.number]
        link.unread += 1
        link.ending = outcome.settled(trial) is not None
        self.dispatcher.pool.post(outcome.tune_result(trial) | {"done": link.ending}, link.trial_id)
        return True

    def _is_over(self, link: _Link) -> bool:
        if link.ending or link.unread or link.trial is None:
            return False
        return self._record.state.trials[link.number].finished or self.dispatcher.done

    def _is_ending(self, link: _Link) -> bool:
        """A paused trial's end can wait. It gives Tune no event, so Tune would sleep for 0.1 s after it."""
        is_paused = link.trial is not None and link.trial.status == Trial.PAUSED
        return link.ending or (self._record.state.trials[link.number].finished and not is_paused)

    def _needs_tune(self, link: _Link) -> bool:
        starting = link.trial is None or link.trial.status == Trial.PENDING or link in self._to_resume
        return starting or link.unread > 0


class _Part:
    """Tune pickles its parts for a `restore` that is never used here, as the sweep folder is the record."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment = experiment

    def __getstate__(self) -> dict[str, Any]:
        return {}


class SweepSearcher(_Part, Searcher):
    """Suggests what the sweep's sampler proposes, when a slot is free."""

    def suggest(self, trial_id: str) -> Any:
        return self._experiment.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._experiment.on_trial_gone(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """The sampler is rebuilt from the journal."""


class SweepScheduler(_Part, FIFOScheduler):
    """Continues, pauses, stops and resumes Tune's trials as the sweep's scheduler decides."""

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._experiment.on_trial_add(trial)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        action = self._experiment.on_result(trial, result["training_iteration"])
        if action == "pause":
            # Returning PAUSE would have the relay write a checkpoint, and it has nothing to save.
            tune_controller.pause_trial(trial, should_checkpoint=False)
            return TrialScheduler.NOOP
        return TrialScheduler.STOP if action == "stop" else TrialScheduler.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        return self._experiment.choose_trial_to_run(tune_controller)


class _Steps(_Part, tune.Callback):
    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, *_: Any, **__: Any) -> None:
        self._experiment.on_result_read(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._experiment.dispatcher.tick()


class _NoProgress(tune.ProgressReporter):
    """In a notebook Tune would show a display of its own, whatever its verbosity."""

    def should_report(self, trials: Any, done: bool = False) -> bool:
        return False


class _Abort(_Part, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._experiment.abort_if_due()


def run_tuner(
    dispatcher: Dispatcher, cluster: Cluster, callbacks: Sequence[tuple[LoadedPlugin, Any]]
) -> None:
    # It would list every trial for the lack of Tune's own result files, which are turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    experiment, record = Experiment(dispatcher), dispatcher.controller.record
    users = [UserCallbacks(callbacks, dispatcher, experiment.numbers)] if callbacks else []
    tuner = tune.Tuner(
        tune.with_resources(relay_for(dispatcher.pool.route), _beside_driver()),
        tune_config=tune.TuneConfig(
            search_alg=SweepSearcher(experiment),
            scheduler=SweepScheduler(experiment),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: "trial",
            trial_dirname_creator=lambda trial: "relay",
        ),
        run_config=tune.RunConfig(
            name=f"{record.config.name}-{record.folder.path.name}"[:200],
            storage_path=str(cluster.scratch),
            callbacks=[_Steps(experiment), *users],
            stop=_Abort(experiment),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            progress_reporter=_NoProgress() if in_notebook() else None,
        ),
    )
    with (
        dispatcher.pool.listening(dispatcher.on_message, dispatcher.guarded),
        if_it_fits(keeping_tunes_actors),
    ):
        tuner.fit()
    if not dispatcher.done:
        raise SweepError("Ray Tune ended before the sweep did.")
    if dispatcher.error is not None:
        raise dispatcher.error


def _beside_driver() -> tune.PlacementGroupFactory:
    """A relay asks for a sliver of the driver's node in place of a CPU."""
    own = ray.get_runtime_context().get_node_id()
    address = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == own)
    # The id as well, since several nodes can have one address.
    sliver, on_own = {f"node:{address}": 0.0001}, {"ray.io/node-id": own}
    return tune.PlacementGroupFactory([sliver], bundle_label_selector=[on_own])
