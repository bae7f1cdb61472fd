"""A training that begins again. Its curve, checkpoints and files replace the recorded ones in one step."""

from tune.protocol.messages import EpochDone
from tune.reporting.formatting import describe_loss
from tune.scoring.objective import RunningScore
from tune.storage import checkpoints
from tune.storage.events import Replaced, Restarted, Trained
from tune.storage.integrity import is_whole, trust
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.trials import Training, TrialState


def as_event(number: int, done: EpochDone, repeat: int) -> Trained:
    recorded = {name: value for name, value in vars(done).items() if name != "checkpoint_seconds"}
    return Trained(number, **recorded, repeat=repeat)


class Retraining:
    """Collects the new epochs until they have come as far as the recorded ones. Until then, those stand."""

    def __init__(self, recorder: Recorder, trial: TrialState, recorded: Training) -> None:
        self._recorder, self.trial, self.recorded = recorder, trial, recorded
        recorder.write(Restarted(trial.number, recorded.repeat))
        running_score = RunningScore(recorded.running_score.objective)
        self.training = Training(running_score, recorded.repeat, version=trial.restarts)
        self.folder = recorder.record.folder_of(trial, self.training)

    @property
    def has_caught_up(self) -> bool:
        """Also if it has ended earlier this time."""
        epochs = self.training.epochs
        return len(epochs) >= len(self.recorded.epochs) or epochs[-1].last or bool(self.training.divergence)

    def add(self, done: EpochDone) -> None:
        self.training.add(as_event(self.trial.number, done, self.training.repeat))
        trust(self.folder.epoch_checkpoint(done.epoch))
        checkpoints.drop_superseded(self.folder, self.training)

    def replace(self) -> None:
        self._recorder.write(Replaced(self.trial.number, self.training.repeat, tuple(self.training.epochs)))

    def discard(self) -> None:
        """For a finished trial, which gets no event that would put its files back."""
        self.recorded.next_version = None
        self._recorder.put_away(self.trial)


class Continuation:
    """Like `Retraining`, for a command that goes on from its own checkpoint, in the folder that it had.

    It reports the epochs before that checkpoint as they were, and trains the later ones again. Mostly they
    come out the same, and then nothing is recorded.
    """

    def __init__(self, recorder: Recorder, trial: TrialState) -> None:
        self._recorder, self._trial, self._recorded = recorder, trial, trial.training
        self.training = Training(RunningScore(trial.training.running_score.objective), trial.training.repeat)
        self.folder = recorder.record.folder_of(trial)

    @property
    def has_caught_up(self) -> bool:
        return len(self.training.epochs) >= len(self._recorded.epochs) or bool(self.training.divergence)

    def add(self, done: EpochDone) -> None:
        old = self._recorded.epochs[done.epoch - 1]
        is_same = all(done.values.get(name) == old.values.get(name) for name in self._trial.objective.names)
        self.training.add(old if is_same else as_event(self._trial.number, done, self.training.repeat))

    def replace(self) -> None:
        if self.training.epochs != self._recorded.epochs:
            self._recorder.write(
                Replaced(self._trial.number, self.training.repeat, tuple(self.training.epochs))
            )


def loss_warning(record: Record, trial: TrialState, training: Training) -> str | None:
    """What to say before a training goes on, if a checkpoint that it needs is gone or damaged."""
    folder = record.folder_of(trial, training)
    if trial.finished and trial.status != "failed":
        lacking = record.lost_epochs(trial)
        lost = [folder.checkpoint(name) for name, e in training.checkpoint_epochs.items() if e in lacking]
        start = None
    else:
        needed = map(folder.epoch_checkpoint, sorted(training.needed_epochs))
        lost, start = (
            [path for path in needed if not is_whole(path)],
            checkpoints.way_back(folder, training),
        )
    if not lost:
        return None
    place = f"its checkpoint of epoch {start}" if start else "its start"
    return (
        f"{describe_loss(lost[0])} Trial {trial.number} goes back to {place}, and trains up to epoch "
        f"{len(training.epochs)} again."
    )
