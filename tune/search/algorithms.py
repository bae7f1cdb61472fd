"""Makes the sampler and the scheduler that a space names, and rebuilds a plug-in from the journal.

On Ray the sampler has a thread, so that a slow one holds up no decision and no screen.
"""

import json
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from tune.config.settings import Asha, BuiltInScheduler, Plugin
from tune.protocol.messages import Decision
from tune.search.plugins import LoadedPlugin
from tune.search.proposer import transfer_of
from tune.search.samplers.base import Params, Sampler
from tune.search.samplers.simple import QuasiRandomSampler, RandomSampler
from tune.search.schedulers.asha import AshaScheduler
from tune.search.schedulers.base import Scheduler
from tune.search.schedulers.pareto import FrontScheduler
from tune.search.sweep_view import SweepView
from tune.space import SearchSpace
from tune.storage.events import Ended, Event, Proposed, Trained
from tune.storage.journal import Journal
from tune.storage.record import Record
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

T = TypeVar("T")
# A call that takes no longer is answered at once, which spares its caller a later look.
_SECONDS_TO_WAIT, _SECONDS_TO_FINISH = 0.05, 30.0


class Sampling:
    """Runs the sampler's calls at once, on the record's own state."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def state(self) -> SweepState:
        """The sweep as the sampler sees it."""
        return self._record.state

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """For a call whose result, or error, is asked for."""
        future = Future[T]()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future

    def tell(self, call: Callable[[], None]) -> None:
        """For a call that nobody waits for. Its error is raised now, or by a later call."""
        call()

    def finish(self) -> None:
        """Lets the calls of `tell` end."""


class SamplingThread(Sampling):
    """Runs them in order on a thread. That follows the record in a state of its own, so it needs no lock."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._state, self._sent = record.state.emptied(), 0
        self._thread = ThreadPoolExecutor(1, "sampler")
        self._told: list[Future[Any]] = []

    @property
    def state(self) -> SweepState:
        return self._state

    def submit(self, call: Callable[[], T]) -> Future[T]:
        events = self._record.state.applied[self._sent :]
        self._sent += len(events)

        def catch_up_and_call() -> T:
            for event in events:
                self._state.apply(event)
            return call()

        is_idle = all(future.done() for future in self._told)
        future = self._thread.submit(catch_up_and_call)
        futures.wait([future], _SECONDS_TO_WAIT * is_idle)
        self._raise_errors()
        return future

    def tell(self, call: Callable[[], None]) -> None:
        self._told.append(self.submit(call))
        self._raise_errors()

    def finish(self) -> None:
        futures.wait(self._told, _SECONDS_TO_FINISH)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _raise_errors(self) -> None:
        while self._told and self._told[0].done():
            self._told.pop(0).result()


class Algorithms:
    """Each is made on first use, so that the plan is on the screen before Optuna or Ray has loaded."""

    def __init__(self, record: Record, workdir: Path) -> None:
        self._record, self._config, self._workdir = record, record.config, workdir
        self.sampling = Sampling(record)

    def sample_on_a_thread(self) -> None:
        """Must come before the sampler's first use."""
        self.sampling = SamplingThread(self._record)

    def load_plugins(self) -> None:
        """Raises InputError for one that cannot work, before anything is trained."""
        if isinstance(self._config.sampler, Plugin):
            self.sampling.submit(lambda: self.sampler).result()
        _ = self.scheduler

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        self.scheduler.on_trial_end(trial, sweep)
        if isinstance(self._config.sampler, Plugin) and (sampler := self.sampler):
            seen = replace(sweep, state=self.sampling.state)
            self.sampling.tell(lambda: sampler.on_trial_end(seen.trials[trial.number], seen))

    @cached_property
    def sampler(self) -> Sampler | None:
        """None for the grid, which is walked in order."""
        config = self._config
        if isinstance(config.sampler, Plugin):
            plugin = LoadedPlugin("sampler", config.sampler, config, self._workdir)
            with plugin.guarded():
                return _GuardedSampler(self._plugin_sampler(plugin), plugin, config.params)
        match config.sampler.type:
            case "grid":
                return None
            case "random":
                return RandomSampler()
            case "qmc":
                return QuasiRandomSampler(config)
            case "cmaes":
                from tune.search.samplers.ask_and_tell import CmaEsSampler

                return CmaEsSampler(config)
        from tune.search.samplers.curves import CurveSampler
        from tune.search.samplers.optuna_history import TpeSampler

        earlier = self._record.history.sweeps
        if config.sampler.type == "tpe" and not earlier:  # which it could not learn from
            return TpeSampler(config)
        return CurveSampler(config, earlier, None if config.sampler.type == "gp" else TpeSampler(config))

    @cached_property
    def scheduler(self) -> Scheduler:
        config = self._config
        if isinstance(config.scheduler, BuiltInScheduler):
            name = config.scheduler.type
            module = import_module(f"tune.search.schedulers.{name}")
            return getattr(module, f"{name.title().replace('_', '')}Scheduler")(config.scheduler)
        if config.scheduler is None:
            return self._halving(config.asha) if config.asha else Scheduler()
        plugin = LoadedPlugin("scheduler", config.scheduler, config, self._workdir)
        with plugin.guarded():
            scheduler = self._plugin_scheduler(plugin)
            self._replay_into_scheduler(scheduler)
        return _GuardedScheduler(scheduler, plugin)

    def _halving(self, settings: Asha) -> Scheduler:
        config = self._config
        if config.other_objectives:
            return FrontScheduler(settings)
        asha = AshaScheduler(settings)
        if config.rungs and self._record.history.sweeps and not config.compare:
            from tune.search.schedulers.guided import GuidedScheduler

            asha = GuidedScheduler(settings, transfer_of(self._record))
        if not config.checks_itself:
            return asha
        from tune.search.schedulers.adaptive import AdaptiveScheduler

        return AdaptiveScheduler(asha, config.params)

    def _plugin_sampler(self, plugin: LoadedPlugin) -> Sampler:
        if issubclass(plugin.cls, Sampler):
            plugin.check_methods(Sampler)
            self._replay_into_sampler(sampler := plugin.make())
            return sampler
        if plugin.is_a("optuna.samplers", "BaseSampler"):
            from tune.search.samplers.ask_and_tell import AskAndTellSampler, quietly

            with quietly():
                made = plugin.make()
            return AskAndTellSampler(self._config, lambda number: made, random_trials=None)
        if plugin.is_a("ray.tune.search", "Searcher"):
            from tune.search.samplers.ray_tune import TuneSampler

            self._refuse_several_objectives(plugin, "tpe, gp or an Optuna sampler")
            takes_points = plugin.takes("points_to_evaluate")
            return TuneSampler(self._config, self.sampling.state, plugin.make, takes_points)
        raise plugin.refusal("is neither an Optuna sampler, a Ray Tune Searcher nor a tune.Sampler")

    def _plugin_scheduler(self, plugin: LoadedPlugin) -> Scheduler:
        if issubclass(plugin.cls, Scheduler):
            plugin.check_methods(Scheduler)
            return plugin.make()
        if not plugin.is_a("ray.tune.schedulers", "TrialScheduler"):
            raise plugin.refusal("is neither a Ray Tune TrialScheduler nor a tune.Scheduler")
        from tune.search.schedulers.ray_tune import UNSUPPORTED, TuneScheduler

        if issubclass(plugin.cls, UNSUPPORTED):
            raise plugin.refusal(
                "cannot work here: it saves, copies or stops other trials through Tune's controller.\n"
                "  Use asha, median, or a scheduler that only answers for the trial that has reported."
            )
        self._refuse_several_objectives(plugin, "asha or none")
        config = self._config
        return TuneScheduler(plugin.make(), config.scheduler_name, config.metric, config.mode)

    def _refuse_several_objectives(self, plugin: LoadedPlugin, instead: str) -> None:
        if self._config.other_objectives:
            raise plugin.refusal(f"is told of one objective only.\n  With several, use {instead}.")

    def _history(self) -> Iterator[tuple[Event, SweepView]]:
        """Each event, with the sweep as it was before a proposal, and after any other event."""
        state = self._record.state.emptied()
        for event in Journal(self._record.folder.journal).read_on() if self._record.state.trials else ():
            if isinstance(event, Proposed):
                yield event, SweepView(state)
            state.apply(event)
            if not isinstance(event, Proposed):
                yield event, SweepView(state)

    def _replay_into_sampler(self, sampler: Sampler) -> None:
        for event, sweep in self._history():
            if isinstance(event, Proposed) and event.origin == "sampled":
                sampler.suggest(sweep)
            elif isinstance(event, Ended) and sweep.trials[event.number].finished:
                sampler.on_trial_end(sweep.trials[event.number], sweep)

    def _replay_into_scheduler(self, scheduler: Scheduler) -> None:
        # The controller asks about these epochs itself, since no decision on them was recorded.
        undecided = {(t.number, t.epoch) for t in self._record.state.unfinished.values() if t.undecided}
        for event, sweep in self._history():
            if isinstance(event, Trained) and (event.number, event.epoch) not in undecided:
                if sweep.trials[event.number].pending_rung is not None:
                    scheduler.on_epoch(sweep.trials[event.number], sweep)
            elif isinstance(event, Ended) and sweep.trials[event.number].finished:
                scheduler.on_trial_end(sweep.trials[event.number], sweep)


class _GuardedSampler(Sampler):
    def __init__(self, sampler: Sampler, plugin: LoadedPlugin, space: SearchSpace) -> None:
        self._sampler, self._plugin, self._space = sampler, plugin, space

    def candidates(self, sweep: SweepView) -> Iterator[Params]:
        with self._plugin.guarded():
            for params in self._sampler.candidates(sweep):
                # Through JSON, as the journal would give them back.
                plain = json.loads(json.dumps(params, default=_as_number))
                yield plain if self._space.locate(plain) else self._space.complete(plain)

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        with self._plugin.guarded():
            self._sampler.on_trial_end(trial, sweep)


def _as_number(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it suggested {value!r:.80}. Parameters are numbers, text, lists and dicts")
    return value.tolist()


class _GuardedScheduler(Scheduler):
    def __init__(self, scheduler: Scheduler, plugin: LoadedPlugin) -> None:
        self._scheduler, self._plugin = scheduler, plugin

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        with self._plugin.guarded():
            return _checked(self._scheduler.on_epoch(trial, sweep), "on_epoch")

    def review(self, paused: Sequence[TrialState], sweep: SweepView) -> Iterable[tuple[TrialState, Decision]]:
        with self._plugin.guarded():
            answers = self._scheduler.review(paused, sweep)
            return [(trial, _checked(decision, "review")) for trial, decision in answers if trial.paused]

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        with self._plugin.guarded():
            self._scheduler.on_trial_end(trial, sweep)


def _checked(decision: object, method: str) -> Decision:
    if not isinstance(decision, Decision):
        raise TypeError(
            f'{method} returned {reprlib.repr(decision)}. Return, for example, tune.Decision("continue")'
        )
    return decision
