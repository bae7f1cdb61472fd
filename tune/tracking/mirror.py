"""Copies a sweep's record into MLflow. A sync can be repeated after a crash, and adds nothing twice."""

import math
from typing import Any

from mlflow.entities import Metric

from tune.space import flatten
from tune.storage.explanations import why_infeasible, why_stopped
from tune.storage.record import Record
from tune.storage.remote.paths import uri_of
from tune.storage.steps import read_steps
from tune.storage.trials import Training, TrialState
from tune.tracking import artifacts, leaderboard
from tune.tracking.runs import PARENT, Run, Runs, milliseconds
from tune.tracking.store import Store
from tune.tracking.views import UiViews

# KILLED looks like FAILED in the UI, so a trial that ASHA stopped is FINISHED, with a tag.
_STATUS = {
    "running": "RUNNING",
    "waiting": "SCHEDULED",
    "completed": "FINISHED",
    "stopped": "FINISHED",
    "infeasible": "FINISHED",
    "rejected": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
# Set last, so a run that has it is complete up to that point.
_SYNCED = "tune.synced"


class Mirror:
    """Keeps one sweep's MLflow runs up to date with its record."""

    def __init__(self, store: Store, record: Record) -> None:
        self._record, self._runs = record, Runs(store, record)
        self._views = UiViews(self._runs, record, store.open())
        # By trial number and repeat.
        self._epochs_sent: dict[tuple[int, int], int] = {}
        self._steps_sent: dict[tuple[int, int], int] = {}
        self._leads_sent = 0
        # By trial number, how far its run is up to date.
        self._shown: dict[int, str] = {}

    def sync(self, last: bool = True) -> None:
        """`last` says that the driver has written all its files."""
        record, state = self._record, self._record.state
        name = f"{record.config.name} {record.folder.path.name}"
        parent = self._runs.get(PARENT, name, record.header.launches[0].time)
        if parent.deleted:
            return
        children, front = [], [trial.number for trial in state.front] if state.objective.others else []
        for trial in state.trials:
            if trial.attempts:
                run = self._runs.get(str(trial.number), _run_name(trial), trial.attempts[0].began)
                if not run.deleted:
                    self._sync_trial(trial, run, trial.number in front)
                    children.append((trial, run))
        self._sync_parent(parent, front)
        self._runs.note(with_ids=True)
        self._views.sync_view(parent)
        # Last, so that a store that refuses files still gets every number.
        artifacts.sync_parent(self._runs, parent, record)
        for trial, run in children:
            self._finish_trial(trial, run)
        self._views.sync_report(parent)
        if last:
            artifacts.sync_rest_of_model(self._runs, parent, record)

    def _sync_trial(self, trial: TrialState, run: Run, on_front: bool) -> None:
        state = self._record.state
        scored = trial.finished or (state.status != "running" and (on_front or trial is state.best))
        stage = f"{trial.status}/{len(trial.attempts)}/{scored}"
        mark = f"{stage}/{trial.total_epochs}" + "/front" * on_front
        shown = self._shown.setdefault(trial.number, run.tags.get(_SYNCED, ""))
        if shown == mark and trial.status != "running" and run.status == _STATUS[trial.status]:
            return
        first = (trial.number, 0) not in self._epochs_sent
        metrics = [metric for training in trial.trainings for metric in self._new_metrics(trial, training)]
        if scored and trial.point:
            last = [done for training in trial.trainings for done in training.epochs[-1:]][-1]
            metrics += [_metric(*pair, last.time, trial.total_epochs) for pair in self._results(trial)]
        is_rejected = trial.status == "rejected"
        tags = {
            "trial": trial.number,
            "status": trial.status,
            "stopped": why_stopped(trial),
            leaderboard.ORDER: leaderboard.order_of(trial, on_front),
            "infeasible": why_infeasible(trial) if trial.status == "infeasible" else None,
            "rejected": trial.error if is_rejected else None,
            "front": "yes" if on_front else None,
            "error": None if is_rejected else trial.error,
            "traceback": trial.traceback and trial.traceback[-5000:],
            "group": self._record.config.group,
        }
        self._runs.log(run, metrics, flatten(trial.params) if first else {}, tags)
        if run.status != _STATUS[trial.status] or (trial.finished and not shown.startswith(stage)):
            self._runs.set_status(run, _STATUS[trial.status], trial.attempts[-1].ended or state.latest)
        self._shown[trial.number] = mark

    def _finish_trial(self, trial: TrialState, run: Run) -> None:
        """Upload a trial's files and mark its run as synced.

        Each call costs the store milliseconds, so this waits until the trial is neither running nor paused.
        """
        if trial.status not in ("running", "waiting"):
            if run.tags.get(_SYNCED) != self._shown[trial.number]:
                folder = self._record.folder.trial(trial.number)
                artifacts.upload_trial_files(self._runs, run, folder, not self._record.config.command)
                self._runs.log(run, [], {}, {_SYNCED: self._shown[trial.number]})
            artifacts.sync_trial_checkpoints(self._runs, run, self._record, trial)

    def _results(self, trial: TrialState) -> list[tuple[str, float]]:
        """The table of runs shows each metric's last value, so those of the scored epoch get own names."""
        values, names = trial.values | trial.scores, self._runs.metric_names
        results = [(names.scored(name), values[name]) for name in trial.objective.names[1:] if name in values]
        if trial.score is not None and trial.best_epoch is not None:
            results += _scores(trial.score, trial.best_epoch)
        return results + ([] if trial.spread is None else [(names.scored("spread"), trial.spread)])

    def _new_metrics(self, trial: TrialState, training: Training) -> list[Metric]:
        names, key = self._runs.metric_names, (trial.number, training.repeat)
        epochs = training.epochs[self._epochs_sent.get(key, 0) :]
        self._epochs_sent[key] = len(training.epochs)
        prefix = f"repeat_{training.repeat}/" if training.repeat else ""
        names.reserve(
            [self._record.config.metric, *(prefix + name for done in epochs for name in done.values)]
        )
        metrics = [
            _metric(names.of("epoch", prefix + name), value, done.time, done.epoch)
            for done in epochs
            for name, value in done.values.items()
        ]
        # Step metrics wait for the sweep's first epoch, whose names come first.
        if trial.status != "running" or any(other.epochs for other in self._record.state.trials):
            path = self._record.folder_of(trial, training).steps
            steps, self._steps_sent[key] = read_steps(path, self._steps_sent.get(key, 0))
            metrics += [
                _metric(names.of("step", prefix + step.name), step.value, step.time, step.step)
                for step in steps
            ]
        return metrics

    def _sync_parent(self, run: Run, front: list[int]) -> None:
        record, state, config = self._record, self._record.state, self._record.config
        stage = f"{state.status}/{len(record.header.launches)}"
        mark = f"{stage}/{len(state.leads)}"
        if run.tags.get(_SYNCED) == mark:
            return
        metrics = [
            _metric(*pair, lead.time, step)
            for step, lead in enumerate(state.leads[self._leads_sent :], self._leads_sent + 1)
            if lead is not None
            for pair in _scores(lead.score, lead.best_epoch)
        ]
        self._leads_sent = len(state.leads)
        best, launch = state.best, record.header.launches[-1]
        # Tags, because an extended sweep can have a new winner, and MLflow's parameters cannot change.
        tags: dict[str, Any] = dict.fromkeys(key for key in run.tags if key.startswith("best."))
        if best is not None:
            tags |= {f"best.{path}": "null" if v is None else v for path, v in flatten(best.params).items()}
        tags |= {
            "best_trial": best and best.number,
            "front": front or None,
            "status": state.status,
            "group": config.group,
            "folder": uri_of(record.folder.path) or str(record.folder.path),
            "mlflow.source.name": launch.command,
            "mlflow.source.git.commit": launch.git and launch.git.commit,
        }
        self._runs.log(
            run,
            metrics,
            {"metric": config.metric, "mode": config.mode, "epochs": config.written_epochs},
            tags,
        )
        if not run.tags.get(_SYNCED, "").startswith(stage):
            self._runs.set_status(run, _STATUS[state.status], state.latest)
        self._runs.log(run, [], {}, {_SYNCED: mark})


def _run_name(trial: TrialState) -> str:
    return f"trial {trial.number}" + (" (defaults)" if trial.origin == "defaults" else "")


def _scores(score: float, best_epoch: int) -> list[tuple[str, float]]:
    return [("score", score), ("best_epoch", best_epoch)]


def _metric(name: str, value: float, time: float, step: int) -> Metric:
    """A metric point with the record's own time, by which MLflow recognises a point that it already has."""
    # Infinity would be stored as 1.8e308, and flatten the chart.
    return Metric(name, value if math.isfinite(value) else math.nan, milliseconds(time), step)
