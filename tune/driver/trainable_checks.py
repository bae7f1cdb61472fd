"""Warns, once each, of signs that the trainable and the space file do not fit together."""

from collections.abc import Callable, Sequence

from tune.config import SweepConfig
from tune.protocol import Exited
from tune.search.outcome import missing_metric
from tune.storage.state import SweepState, TrialState

# A parameter may be read only for some values of another, so one trial is no proof.
_TRIALS_TO_CALL_UNREAD = 3


class TrainableChecks:
    """Gives each warning about the trainable once."""

    def __init__(self, config: SweepConfig, warn: Callable[[str], None]) -> None:
        self._config, self._warn = config, warn
        self._said: set[str] = set()
        self._seen_an_epoch = False
        self._unread: dict[str, int] = {}
        self._read: set[str] = set()

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._warn(text)

    def after_epoch(self, trial: TrialState) -> None:
        first, self._seen_an_epoch = not self._seen_an_epoch, True
        if first and len(trial.epochs) == 1 and self._config.metric not in trial.epochs[0].values:
            self.say(f"After epoch 1: {missing_metric(trial)} That is fine if it is validated only later.")

    def after_trial(self, trial: TrialState, exits: Sequence[Exited]) -> None:
        unread = set.intersection(*(set(exited.unread) for exited in exits))
        for path in self._config.params.searched(trial.params):
            if not any(path == other or path.startswith((f"{other}.", f"{other}[")) for other in unread):
                self._read.add(path)
            elif trial.status == "completed" or path in self._unread:
                self._unread[path] = self._unread.get(path, 0) + 1
        self.name_unread(_TRIALS_TO_CALL_UNREAD)

    def weights_tell(self, state: SweepState) -> bool:
        """False once a trial has run to its end with the same weights, so they are not what it trains."""
        first = next((trial for trial in state.finished if trial.status == "completed"), None)
        if (
            first is None
            or len(first.epochs) < 2
            or any(done.trained and not done.last for done in first.epochs)
        ):
            return True
        if self._config.decision_epochs:
            self.say(
                f"The weights given to trial.keep never changed in trial {first.number}, so the scheduler "
                "took it for untrained. From now on it judges every epoch."
            )
        return False

    def name_unread(self, trials: int = 1) -> None:
        for path, count in self._unread.items():
            if count >= trials and path not in self._read:
                self.say(f"params.{path} is searched, but the loop never reads it.")
