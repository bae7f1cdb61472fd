"""Passes Tune's events on to the callbacks that a space names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray.tune import Callback

from tune.config import SweepConfig
from tune.search.plugins import LoadedPlugin

if TYPE_CHECKING:
    from tune.backends.ray.dispatcher import Dispatcher


def load_callbacks(config: SweepConfig, workdir: Path) -> list[tuple[LoadedPlugin, Any]]:
    plugins = [LoadedPlugin("callbacks", entry, config, workdir) for entry in config.callbacks or ()]
    for plugin in plugins:
        if not issubclass(plugin.cls, Callback):
            raise plugin.refusal("is not a ray.tune.Callback")
    return [(plugin, plugin.make()) for plugin in plugins]


class _LoggedTrial:
    """A Tune trial with our number as its name, and with its files in the sweep folder."""

    def __init__(self, trial: Any, number: int, folder: Path) -> None:
        self._trial, self.number = trial, number
        self.local_path = self.path = self.logdir = str(folder)
        folder.mkdir(parents=True, exist_ok=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __repr__(self) -> str:
        return f"trial-{self.number:04d}"


def _passing_on(hook: str) -> Any:
    """Tune gives each hook its arguments by name."""
    return lambda self, **arguments: self._call(hook, **arguments)


class UserCallbacks(Callback):
    """An error in one of them ends the sweep in order. Tune would put it down to a trial."""

    def __init__(
        self,
        callbacks: Sequence[tuple[LoadedPlugin, Any]],
        dispatcher: "Dispatcher",
        numbers: Mapping[str, int],
    ) -> None:
        self._callbacks, self._dispatcher, self._numbers = [*callbacks], dispatcher, numbers
        self._shown: dict[str, _LoggedTrial] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def setup(self, *args: Any, **info: Any) -> None:
        self._call("setup", **info)

    on_step_begin, on_step_end = _passing_on("on_step_begin"), _passing_on("on_step_end")
    on_trial_start, on_trial_result = _passing_on("on_trial_start"), _passing_on("on_trial_result")
    on_trial_error, on_experiment_end = _passing_on("on_trial_error"), _passing_on("on_experiment_end")

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ours = self._dispatcher.controller.record.state.trials[self._numbers[trial.trial_id]]
        hook = "on_trial_error" if ours.status == "failed" else "on_trial_complete"
        self._call(hook, iteration=iteration, trials=trials, trial=trial, **info)

    def _all(self, trials: list[Any]) -> list[_LoggedTrial]:
        folder = self._dispatcher.controller.record.folder
        for trial in trials[len(self._shown) :]:
            number = self._numbers[trial.trial_id]
            self._shown[trial.trial_id] = _LoggedTrial(trial, number, folder.logger_files(number))
        return [*self._shown.values()]

    def _call(self, hook: str, **arguments: Any) -> None:
        if "trials" in arguments:
            arguments["trials"] = self._all(arguments["trials"])
        if "trial" in arguments:
            arguments["trial"] = self._shown[arguments["trial"].trial_id]
        for plugin, callback in [*self._callbacks]:
            try:
                with plugin.guarded():
                    getattr(callback, hook)(**arguments)
            except Exception as error:
                self._callbacks.remove((plugin, callback))
                with self._dispatcher.guarded():
                    raise error
