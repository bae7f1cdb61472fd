"""Warns, once each, of signs that the trainable does not fit the space file, or leaves its GPU half empty."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tune.config import SweepConfig
from tune.protocol.messages import EpochDone, Exited, GpuUse
from tune.search.outcome import missing_metric, report_with
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

# A parameter may be read only for some values of another, so one trial is no proof.
_TRIALS_TO_CALL_UNREAD = 3
_MOST_TIME_FOR_CHECKPOINTS, _CHECKPOINTS_TO_CALL_SLOW, _TIMED_EPOCHS = 0.1, 2, 10
# A checkpoint that is both smaller and faster is not worth a warning, however short the epochs are.
_LARGE_CHECKPOINT_BYTES, _SLOW_CHECKPOINT_SECONDS = 2**24, 1.0
_GIGABYTE = 2**30
# What a process takes beside torch's own memory: its CUDA context and the libraries' kernels.
_CONTEXT = _GIGABYTE
# For trials that need more than those seen.
_MARGIN = 1.25
# More processes than this would only queue for the GPU.
_MOST_ON_A_GPU = 8
# The parameters decide how much a trial needs, so a few are no guide.
_TRIALS_TO_JUDGE = 8


class TrainableChecks:
    """Gives each warning about the trainable once."""

    def __init__(self, config: SweepConfig, warn: Callable[[str], None]) -> None:
        self._config, self._warn = config, warn
        self._said: set[str] = set()
        self._seen_an_epoch = False
        self._unread: dict[str, int] = {}
        self._read: set[str] = set()
        self._timed: deque[EpochDone] = deque(maxlen=_TIMED_EPOCHS)
        self._said_slow = False
        # The first trial to write each file outside its folder, and each of a command's downloads.
        self._savers: dict[object, int] = {}

    def say(self, text: str, topic: str | None = None) -> None:
        if (topic or text) not in self._said:
            self._said.add(topic or text)
            self._warn(text)

    def after_epoch(self, trial: TrialState) -> None:
        if trial.epochs[0].last and not trial.epochs[0].values:
            return  # its end will tell whether that is a rejection or a failure
        first, self._seen_an_epoch = not self._seen_an_epoch, True
        is_lacking = self._config.metric not in trial.epochs[0].values and not self._config.step
        if first and len(trial.epochs) == 1 and is_lacking:
            self.say(f"After epoch 1: {missing_metric(trial)} That is fine if it is validated only later.")
        metric, values = self._config.metric, trial.training.epochs[-1].values
        for name in trial.objective.names if metric in values else ():
            if name not in values:
                self.say(f"An epoch that lacks {name} cannot be a trial's best. {report_with(metric)}")

    def after_checkpoint(self, done: EpochDone, path: Path) -> None:
        """Says once what to set if training spends over a tenth of its time waiting for checkpoints."""
        self._timed.append(done)
        waits = [one.checkpoint_seconds for one in self._timed if one.checkpoint]
        training = sum(one.seconds for one in self._timed)
        if self._said_slow or not done.checkpoint or len(waits) < _CHECKPOINTS_TO_CALL_SLOW:
            return
        # The shortest, since the first one may have stored frozen weights, and a disk may stall.
        each = min(waits)
        share = each * len(waits) / (each * len(waits) + training)
        large = path.exists() and path.stat().st_size >= _LARGE_CHECKPOINT_BYTES
        if share > _MOST_TIME_FOR_CHECKPOINTS and (large or each >= _SLOW_CHECKPOINT_SECONDS):
            self._said_slow = True
            ratio = each * len(self._timed) / max(training, 1e-9)
            every = math.ceil(ratio * (1 / _MOST_TIME_FOR_CHECKPOINTS - 1))
            last = " and params.save.last=false" if self._config.trainable == "tune.fit" else ""
            self._warn(
                f"Checkpoints take {share:.0%} of the time, {each:.2g} s each. Set "
                f"checkpoints.every={max(2, min(every, self._config.epochs))}{last}. An epoch with a new "
                "best score is saved all the same, so it also helps to make epochs longer, or to put output "
                "on a faster disk."
            )

    def after_attempt(self, number: int, exits: Sequence[Exited]) -> None:
        """Warns of a file that two trials write."""
        fix = "Remove the save, or use trial.folder."
        for file in (file for exited in exits for file in exited.saved_to):
            if self._savers.setdefault(file, number) != number:
                self.say(f"Several trials write {file}. They overwrite each other. {fix}")
        for download in (download for exited in exits for download in exited.downloads):
            if self._savers.setdefault(download, number) != number:
                path, size, _ = download
                what = f"Each trial writes the same {size / 1e6:,.0f} MB to {path}"
                self.say(f"{what}. To have it written once, write shared: [{path}]", topic=f"shared {path}")

    def read_a_parameter(self, trial: TrialState, exits: Sequence[Exited]) -> bool:
        """Whether it has read any that is searched. If that is not known, it is taken to have."""
        searched = self._config.params.searched(trial.params)
        return not exits or any(not _is_among(path, exited.unread) for exited in exits for path in searched)

    def unread_by(self, trial: TrialState, exits: Sequence[Exited]) -> list[str]:
        """The searched parameters that no rank has read."""
        unread = set.intersection(*(set(exited.unread) for exited in exits))
        return [path for path in self._config.params.searched(trial.params) if _is_among(path, unread)]

    def after_trial(self, trial: TrialState) -> None:
        for path in self._config.params.searched(trial.params):
            if path not in (trial.unread or ()):
                self._read.add(path)
            elif trial.status == "completed" or path in self._unread:
                self._unread[path] = self._unread.get(path, 0) + 1
        self.name_unread(_TRIALS_TO_CALL_UNREAD)

    def weights_tell(self, state: SweepState) -> bool:
        """False once a trial has run to its end with the same weights, so they are not what it trains."""
        completed = (trial for trial in state.finished if trial.status == "completed")
        # A trial whose own length is one epoch shows nothing, but a longer one may.
        first = next((trial for trial in completed if trial.max_epochs >= min(2, self._config.epochs)), None)
        epochs = first.epochs if first else []
        if first is None or len(epochs) < 2 or any(done.trained and not done.last for done in epochs):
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


def _is_among(path: str, paths: Iterable[str]) -> bool:
    return any(path == other or path.startswith((f"{other}.", f"{other}[")) for other in paths)


class GpuAdvice:
    """Collects what the trials took of their GPUs, and advises after the first few or at the end."""

    def __init__(self, config: SweepConfig, say: Callable[[str], None], wanted: bool = True) -> None:
        self._config, self._say, self._open = config, say, wanted
        self._uses: list[GpuUse] = []
        self._trained: set[int] = set()

    def on_exit(self, number: int, exited: Exited) -> None:
        # A request that was refused is not in the peak.
        if "out of memory" in (exited.error or "").lower():
            self._open = False
        if self._open and exited.gpu is not None:
            self._uses.append(exited.gpu)
            if exited.error is None:
                self._trained.add(number)
            if len(self._trained) >= _TRIALS_TO_JUDGE:
                self.close()

    def close(self) -> None:
        if self._open and self._trained and (text := advice(self._config, self._uses)):
            self._say(text)
        self._open = False


def advice(config: SweepConfig, uses: Sequence[GpuUse]) -> str | None:
    """What to set so that more trials share a GPU, if more would fit and could run."""
    resources = config.resources
    gpus = 1.0 if resources.gpus == "auto" else resources.gpus
    if resources.workers > 1 or not 0 < gpus <= 1:
        return None
    peak, total = max(use.peak for use in uses), min(use.total for use in uses)
    by_memory = math.floor(total / (peak * _MARGIN + _CONTEXT))
    by_cpus = math.floor(min(use.cpus_per_gpu for use in uses) / resources.cpus + 1e-9)
    bounds = (bound for bound in (config.concurrency, config.trials) if bound)
    by_demand = [math.ceil(bound / uses[-1].cluster_gpus) for bound in bounds]
    possible = min(by_memory, _MOST_ON_A_GPU, *by_demand)
    fit = min(possible, by_cpus)
    if fit <= math.floor(1 / gpus + 1e-9):
        return None
    # Rounded down, since three times 0.34 is more than one GPU.
    fraction = math.floor(100 / fit) / 100
    return (
        f"The trials so far took at most {peak / _GIGABYTE:.1f} GB of a GPU's {total / _GIGABYTE:.0f} GB. "
        f"resources.gpus={fraction:g} would run {fit} on each GPU"
        + (", which is all that its CPUs allow" if fit < possible else "")
        + ". That saves time if one trial does not keep the GPU busy."
    )
