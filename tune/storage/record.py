"""A sweep folder, opened for reading."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tune.config import SweepConfig
from tune.scoring.objective import Constraint, Objective
from tune.storage import checkpoints, inbox
from tune.storage.bucket.download import prepare_for_reading
from tune.storage.events import Steered
from tune.storage.frozen import FrozenFolder
from tune.storage.header import Header, read_header, read_stored_space
from tune.storage.history import History, read_history
from tune.storage.integrity import read_sealed
from tune.storage.journal import Journal
from tune.storage.layout import SweepFolder, TrialFolder
from tune.storage.locks import is_held
from tune.storage.state import SweepState
from tune.storage.trials import Training, TrialState
from tune.system.redaction import hide


def objective_of(config: SweepConfig) -> Objective:
    return Objective(
        config.metric,
        config.mode,
        config.epochs,
        config.decision_epochs,
        window=None if config.score.kind == "best" else config.score.window,
        epochs_from=config.epochs_from,
        others=config.other_objectives,
        constraints=[Constraint(name, one.min, one.max) for name, one in (config.constraints or {}).items()],
        repeats=config.repeats or 1,
        repeat_rungs=config.decision_repeats,
        front_size=config.front_size,
        ends_by_exit=bool(config.command),
    )


class Record:
    """A sweep's header, its space and the state that its journal adds up to. What is not given is read."""

    state: SweepState
    launched_config: SweepConfig
    _budget: dict[str, Any]

    def __init__(
        self, path: Path | str, header: Header | None = None, config: SweepConfig | None = None
    ) -> None:
        self.folder = SweepFolder(Path(path).expanduser().absolute())
        self.header = header or read_header(self.folder)
        self.frozen = FrozenFolder(self.folder.frozen)
        self._driven_elsewhere = False
        self.use(config or read_stored_space(self.folder))

    @property
    def config(self) -> SweepConfig:
        """The space as it was launched, with the budget that has been steered since."""
        if self.state.steering.budget != self._budget:
            self._budget = dict(self.state.steering.budget)
            self._config = self.launched_config.with_budget(self._budget)
        return self._config

    @cached_property
    def history(self) -> History:
        """What it has taken from earlier sweeps."""
        return read_history(self.folder) if self.config.learn_from else History()

    def use(self, config: SweepConfig) -> None:
        """Reads the journal under this space."""
        self.launched_config = self._config = config
        self._budget = {}
        hide(config.credentials, (os.environ.get(name, "") for name in config.secret_names))
        self.reload()

    @classmethod
    def as_it_stands(cls, path: Path | str) -> "Record":
        """For onlookers: trials count as running only while a driver holds the folder."""
        folder, driven_elsewhere = prepare_for_reading(path)
        record = cls(folder)
        record._driven_elsewhere = driven_elsewhere
        if not record.is_driven():
            record.refresh()
            record.state.abandon()
        return record

    def is_driven(self) -> bool:
        return self._driven_elsewhere or is_held(self.folder.lock("driver"))

    def reload(self) -> None:
        compared = self.launched_config.compared
        self.state = SweepState(objective_of(self.launched_config), compared.option_of if compared else None)
        self.journal = Journal(self.folder.journal)
        self.refresh()

    def refresh(self) -> None:
        for event in self.journal.read_on():
            self.state.apply(event)

    def waiting_requests(self, paths: Sequence[Path] | None = None) -> list[Steered]:
        """What `tune.steer` has asked for, and no driver has recorded yet."""
        requests = (request for path in paths or inbox.files(self.folder) for request in inbox.read(path))
        return [request for request in requests if request.request not in self.state.steering.requests]

    def find_trainable(self) -> tuple[str, Path]:
        """The trainable and the folder to run it in: as at the last launch, or here if that has moved."""
        trainable, workdir = self.config.trainable, self.header.launches[-1].workdir
        if workdir.is_dir():
            return trainable, workdir
        if Path(trainable).is_relative_to(workdir):
            trainable = str(Path.cwd() / Path(trainable).relative_to(workdir))
        return trainable, Path.cwd()

    def folder_of(self, trial: TrialState, training: Training | None = None) -> TrialFolder:
        """The folder of one of a trial's trainings, by default the latest."""
        training = training or trial.training
        return TrialFolder(self.folder.trial(trial.number).repeat(training.repeat).path, training.version)

    def files_of(self, trial: TrialState) -> Path:
        """The files of its recorded first training. A crash may have left them set aside."""
        folder = self.folder_of(trial, trial.trainings[0])
        return folder.earlier_files if folder.earlier_files.exists() else folder.files

    def checkpoints(self, trial: TrialState, repeat: int = 0) -> dict[str, Path]:
        training, going_on = trial.trainings[repeat], trial.status in ("running", "waiting")
        return checkpoints.existing(self.folder_of(trial, training), training, going_on)

    def keeps(self, trial: TrialState) -> bool:
        """Whether the trial is among those that keep their checkpoints."""
        if not trial.finished or self.header.kind == "single" or trial.number in self.state.kept_front:
            return True
        if trial.option is not None and trial is next(
            (t for t in self.state.ranked if t.option == trial.option), None
        ):
            return True
        return any(trial is other for other in self.state.ranked[: self.config.checkpoints.keep])

    def lost_epochs(self, trial: TrialState) -> frozenset[int]:
        """The epochs of its first training whose named checkpoints were written, and are not there whole."""
        training, found = trial.trainings[0], self.checkpoints(trial)
        lacking = {epoch for name, epoch in training.checkpoint_epochs.items() if name not in found}
        return frozenset(lacking & training.needed_epochs)

    def mlflow_runs(self) -> dict[str, Any]:
        """What the MLflow writer has noted: `experiment_id`, `run_id`, and run ids under `trials`."""
        try:
            return read_sealed(self.folder.mlflow_runs)
        except (FileNotFoundError, ValueError):
            return {}

    @property
    def tracking_id(self) -> str:
        """What its MLflow runs are tagged with. A copy that has gone its own way has another than its id."""
        return str(self.mlflow_runs().get("sweep", self.header.id))

    def summary(self) -> dict[str, Any]:
        """What the search alone has found. `analysis.choice.summary_of` completes it."""
        runs, best = self.mlflow_runs(), self.state.best
        trials = [self._summarise(trial, runs.get("trials", {})) for trial in self.state.trials]
        return {
            "format": self.header.format,
            "status": self.state.status,
            "reason": self.state.reason,
            "metric": self.config.metric,
            "mode": self.config.mode,
            "seconds": round(self.state.seconds, 3),
            "mlflow_run_id": runs.get("run_id"),
            "best": None if best is None else trials[best.number],
            "front": [trial.number for trial in self.state.front],
            "trials": trials,
        } | ({"objectives": self.config.objectives} if self.config.objectives else {})

    def _summarise(self, trial: TrialState, run_ids: dict[str, str]) -> dict[str, Any]:
        checkpoint = self.checkpoints(trial).get("best")
        extras: dict[str, Any] = {"scores": trial.scores} if self.config.objectives else {}
        if checkpoint and (value := trial.trainings[0].retrained_value) is not None:
            extras["checkpoint_value"] = value
        if trial.objective.repeats > 1:
            extras |= {"repeat_scores": trial.repeat_scores, "spread": trial.spread}
        return {
            "number": trial.number,
            "status": trial.status,
            "params": trial.params,
            "score": trial.score,
            "best_epoch": trial.best_epoch,
            "epochs": len(trial.epochs),
            "checkpoint": checkpoint and checkpoint.relative_to(self.folder.path).as_posix(),
            "error": trial.error,
            "mlflow_run_id": run_ids.get(str(trial.number)),
        } | extras
