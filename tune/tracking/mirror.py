"""Copies a sweep's record into MLflow. A sync can be repeated after a crash, and adds nothing twice."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mlflow.entities import Metric

from tune.analysis.choice import chosen_trial, summary_of
from tune.protocol.job import run_role
from tune.search.proposer import total_trials
from tune.space import flatten
from tune.storage.bucket.paths import uri_of
from tune.storage.explanations import why, why_infeasible, why_stopped
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.tracking import artifacts, leaderboard, names
from tune.tracking.artifacts import SYNCED
from tune.tracking.backlog import Backlog, metric
from tune.tracking.failures import explain, is_gateways, is_refusal
from tune.tracking.runs import PARENT, POSITION, Run, Runs, name_of, position_of, role_of
from tune.tracking.status import Problem, Progress
from tune.tracking.store import Store
from tune.tracking.uploads import FileSet, Uploads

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
# While a sweep runs, a backlog gets so long before new trials and epochs have their turn.
_SECONDS_FOR_A_BACKLOG = 3
_DESCRIPTION, _DESCRIBED = "mlflow.note.content", "tune.described"
_LOGGED = "tune.logged_values"


class Mirror:
    """Keeps one sweep's MLflow runs up to date with its record.

    A call that raised may still have had its effect. So go on with a new mirror, which asks what is there.
    """

    def __init__(
        self,
        store: Store,
        record: Record,
        uploads: Uploads | None = None,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self._record, self._runs = record, Runs(store, record)
        self._uploads, self._on_progress = uploads or Uploads(), on_progress
        self._leads_sent = 0
        # The saved view that was last sent, and how far the sweep had come when that was last checked.
        self._view: str | None = None
        self._view_seen: tuple[int, int, str] | None = None
        # All by a run's role. `_shown` is how far its run's tags and status are up to date.
        self._shown: dict[str, str] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._has_params: set[str] = set()
        # Both of the latest sync.
        self._points = Progress("points", 0, 0)
        self._refusals: dict[str, Problem] = {}
        self._deferred: Exception | None = None

    @property
    def is_behind(self) -> bool:
        """Whether the latest sync has left points for the next."""
        return any(self._backlogs.get(role_of(trial)) for trial, _ in self._children())

    def sync(self, last: bool = True) -> list[Problem]:
        """Send what is missing, and return what failed by itself.

        `last` says that the driver has written all its files. Only then is everything waited for.
        """
        record, state = self._record, self._record.state
        name = f"{record.config.name} {record.folder.path.name}"
        parent, self._refusals = self._runs.get(PARENT, name, record.header.launches[0].time), {}
        if parent.deleted:
            return []
        front = [trial.number for trial in state.front] if state.objective.others else []
        changed = [trial for trial in state.trials if self._has_changed(trial, trial.number in front)]
        for trial in changed:
            self._backlog(trial).update(trial)
        self._points = Progress("points", 0, sum(map(len, self._backlogs.values())))
        for trial in changed:
            with self._by_itself(role_of(trial)):
                self._sync_trial(trial, trial.number in front)
        for trial in (trial for trial in state.trials if trial.restarts):
            with self._by_itself(role_of(trial)):
                self._sync_versions(trial)
        with self._by_itself(PARENT):
            self._sync_parent(parent, front)
            self._sync_description(parent)
        self._runs.note(with_ids=True)
        with self._by_itself("view", "the saved view"):
            self._sync_view(parent)
        self._send_backlogs(math.inf if last else time.monotonic() + _SECONDS_FOR_A_BACKLOG)
        # Last, so that a store that takes no files still gets every number.
        self._uploads.retry(at_once=last)
        self._sync_files(parent, last)
        if last:
            self._finish_uploads(parent)
        if self._deferred:
            raise self._deferred
        return [*self._refusals.values(), *self._uploads.problems]

    @contextmanager
    def _by_itself(self, role: str, what: str | None = None) -> Iterator[None]:
        """Note a refusal, and go on with the other runs."""
        try:
            yield
        except Exception as error:
            if is_gateways(error):  # It may be a refusal, or the call may have had its effect.
                self._deferred = error
            elif not is_refusal(error):
                raise
            if not self._runs.check_deleted(role):
                self._refusals[role] = Problem("refused", what or name_of(role), explain(error))

    def _children(self) -> Iterator[tuple[TrialState, Run]]:
        """The trials whose runs take more."""
        for trial in self._record.state.trials:
            run = self._runs.find(role := role_of(trial))
            if trial.attempts and run is not None and not run.deleted and role not in self._refusals:
                yield trial, run

    def _stage(self, trial: TrialState, on_front: bool) -> tuple[bool, str, str]:
        """Whether the trial's score is final, the stage that it is at, and that with its epochs."""
        state = self._record.state
        scored = trial.finished or (state.status != "running" and (on_front or trial is state.best))
        stage = f"{trial.status}/{len(trial.attempts)}/{scored}"
        return scored, stage, f"{stage}/{trial.total_epochs}" + "/front" * on_front

    def _has_changed(self, trial: TrialState, on_front: bool) -> bool:
        if not trial.attempts or (run := self._runs.find(role_of(trial))) is None:
            return bool(trial.attempts)
        shown = self._shown.setdefault(role_of(trial), run.tags.get(SYNCED, ""))
        is_same = shown == self._stage(trial, on_front)[-1] and run.status == _STATUS[trial.status]
        return not run.deleted and (trial.status == "running" or not is_same)

    def _backlog(self, trial: TrialState) -> Backlog:
        if (role := role_of(trial)) not in self._backlogs:
            run = self._runs.find(role)
            self._backlogs[role] = Backlog(self._record, self._runs.metric_names, run.newest if run else {})
        return self._backlogs[role]

    def _send_batch(self, backlog: Backlog, send: Callable[[list[Metric]], None]) -> None:
        before = len(backlog)
        with backlog.batch() as points:
            send(points)
        if before:
            self._points = self._points._replace(done=self._points.done + before - len(backlog))
            self._on_progress(self._points)

    def _send_backlogs(self, deadline: float) -> None:
        for trial, run in self._children():
            with self._by_itself(role_of(trial)):
                while (backlog := self._backlogs.get(role_of(trial))) and time.monotonic() < deadline:
                    self._send_batch(backlog, partial(self._runs.log, run, params={}, tags={}))

    def _sync_trial(self, trial: TrialState, on_front: bool) -> None:
        """Bring a run's tags and status up to date, and send the first of its backlog."""
        state, shown = self._record.state, self._shown.get(role_of(trial), "")
        _, stage, mark = self._stage(trial, on_front)
        run, results = self._runs.get(role_of(trial), _run_name(trial), trial.attempts[0].began), []
        if trial.point and mark != shown:
            last = [done for training in trial.trainings for done in training.epochs[-1:]][-1]
            results = [metric(*pair, last.time, trial.total_epochs) for pair in self._results(trial)]
        if trial.finished and trial.score is None and "score" in run.newest:
            # MLflow cannot take back the score that it had while it ran.
            results.append(metric("score", math.nan, trial.attempts[-1].ended or 0, trial.total_epochs + 1))
        results = [one for one in results if run.newest.get(one.key) != (one.step, one.timestamp)]
        is_rejected = trial.status == "rejected"
        tags = {
            "trial": trial.number,
            "status": trial.status,
            "epoch": len(trial.training.epochs),
            "why": why(trial) or None,
            "stopped": why_stopped(trial),
            leaderboard.ORDER: leaderboard.order_of(trial, on_front),
            "infeasible": why_infeasible(trial) if trial.status == "infeasible" else None,
            "rejected": trial.error if is_rejected else None,
            "front": "yes" if on_front else None,
            "error": None if is_rejected else trial.error,
            "traceback": trial.traceback and trial.traceback[-5000:],
            "group": self._record.config.group,
        }
        params = {} if run.role in self._has_params else flatten(trial.params)
        backlog = self._backlog(trial)
        self._send_batch(backlog, lambda points: self._runs.log(run, points + results, params, tags))
        self._has_params.add(run.role)
        run.newest.update({one.key: (one.step, one.timestamp) for one in results})
        if run.status != _STATUS[trial.status] or (trial.finished and not shown.startswith(stage)):
            self._runs.set_status(run, _STATUS[trial.status], trial.attempts[-1].ended or state.latest)
        self._shown[role_of(trial)] = mark

    def _sync_versions(self, trial: TrialState) -> None:
        """A training that begins again gets its run at once, for the trainable's own calls of MLflow."""
        if version := trial.trainings[0].next_version:
            run = self._runs.get(run_role(trial.number, version), _run_name(trial), self._record.state.latest)
            if "status" not in run.tags:
                self._runs.log(run, [], flatten(trial.params), {"status": "training again"})
        for run in self._runs.delete_other_versions(trial):
            self._uploads.forget(run)
            self._backlogs.pop(run.role, None)

    def _sync_files(self, parent: Run, last: bool) -> None:
        record = self._record
        self._upload(parent, artifacts.of_sweep(record, parent))
        for trial, run in self._children():
            # Each call costs the store milliseconds, so a running or paused trial's files wait.
            is_busy = trial.status in ("running", "waiting") or trial.trainings[0].next_version
            if not is_busy and not self._backlogs.get(role_of(trial)):
                self._upload(run, artifacts.of_trial(record, trial, self._shown[role_of(trial)]))
            if last and record.config.command and trial.finished and _LOGGED not in run.tags:
                with self._by_itself(run.role, f"what the command of {name_of(run.role)} has logged"):
                    self._sync_logged(trial, run)
        if last:
            self._upload(parent, artifacts.rest_of_model(record, self._runs, parent))

    def _sync_logged(self, trial: TrialState, run: Run) -> None:
        """The sweep's own parameters and tags come first: MLflow refuses a second value of a parameter."""
        params, tags = artifacts.logged_by(self._record, trial)
        params = {name: value for name, value in params.items() if name not in flatten(trial.params)}
        if params or tags:
            self._runs.log(
                run, [], params, {k: v for k, v in tags.items() if k not in run.tags} | {_LOGGED: 1}
            )

    def _upload(self, run: Run, file_sets: Iterable[FileSet]) -> None:
        with self._by_itself(run.role, f"the files of {name_of(run.role)}"):
            for wanted in file_sets:
                self._uploads.sync(self._runs, run, wanted)

    def _finish_uploads(self, parent: Run) -> None:
        delayed = 0
        while True:
            self._uploads.wait(0.5)
            self._sync_files(parent, last=True)
            if not self._uploads.is_busy:
                return
            self._on_progress(self._uploads.progress)
            before, delayed = delayed, sum(problem.kind == "delayed" for problem in self._uploads.problems)
            if delayed > before:  # This raises if the store is gone, so that not every file waits for it.
                self._runs.check_deleted(PARENT)

    def _results(self, trial: TrialState) -> list[tuple[str, float]]:
        """The table of runs shows each metric's last value, so those of the scored epoch get own names."""
        values, scored = trial.values | trial.scores, self._runs.metric_names.scored
        results = [(scored(name), values[name]) for name in trial.objective.names[1:] if name in values]
        if trial.score is not None and trial.best_epoch is not None:
            results += _scores(trial.score, trial.best_epoch)
        return results + ([] if trial.spread is None else [(scored("spread"), trial.spread)])

    def _sync_parent(self, run: Run, front: list[int]) -> None:
        record, state, config = self._record, self._record.state, self._record.config
        stage = f"{state.status}/{len(record.header.launches)}"
        best = state.best if state.status == "running" or not config.confirm else chosen_trial(record)
        mark = f"{stage}/{len(state.leads)}" + (f"/{best.number}" if best and best is not state.best else "")
        if record.header.kind == "sweep":
            total = total_trials(record)
            of_total = "" if total is None else f"/{max(total, state.done)}"
            self._runs.log(run, [], {}, {"progress": f"{state.done}{of_total} trials"})
        if config.compare and state.status != "running":
            self._sync_compared(run)
        if run.tags.get(SYNCED) == mark:
            return
        metrics = [
            metric(*pair, lead.time, step)
            for step, lead in enumerate(state.leads[self._leads_sent :], self._leads_sent + 1)
            if lead is not None
            for pair in _scores(lead.score, lead.best_epoch)
        ]
        launch = record.header.launches[-1]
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
        params = {"metric": config.metric, "mode": config.mode, "epochs": config.written_epochs}
        self._runs.log(run, metrics, params, tags)
        self._leads_sent = len(state.leads)
        if not run.tags.get(SYNCED, "").startswith(stage):
            self._runs.set_status(run, _STATUS[state.status], state.latest)
        self._runs.log(run, [], {}, {SYNCED: mark, POSITION: position_of(record)})

    def _sync_compared(self, run: Run) -> None:
        summary = summary_of(self._record)
        tags: dict[str, Any] = dict.fromkeys(key for key in run.tags if key.startswith("compared."))
        tags |= {f"verdict.{key}": value for key, value in summary["verdict"].items()}
        for entry in summary["compared"]:
            tags |= {f"compared.{entry['option']}.{key}": entry[key] for key in ("best", "score", "params")}
        self._runs.log(run, [], {}, tags)

    def _sync_view(self, parent: Run) -> None:
        record, state = self._record, self._record.state
        seen = len(state.trials), len(state.leads), state.status
        if record.header.kind != "sweep" or seen == self._view_seen:
            return
        metrics, objective = self._runs.metric_names, state.objective
        further = [*map(metrics.scored, ["spread"] * (objective.repeats > 1) + objective.names[1:])]
        view = leaderboard.saved_view(record, metrics.of("epoch", objective.metric), further)
        if view != self._view:
            self._runs.log(parent, [], {}, {leaderboard.ORDER: leaderboard.FIRST})
            key = f"mlflow.sharedViewState.{leaderboard.view_key(self._runs.sweep)}"
            self._runs.client.set_experiment_tag(self._runs.experiment, key, view)
        self._view, self._view_seen = view, seen

    def _sync_description(self, parent: Run) -> None:
        folder = self._record.folder
        if self._record.state.status == "running" or not folder.description.exists():
            return
        # A description that the user has edited in the UI stays theirs.
        if parent.tags.get(_DESCRIBED) in (None, names.checksum(parent.tags.get(_DESCRIPTION, ""))):
            links = leaderboard.links(self._runs.sweep, self._runs.experiment, parent.id)
            text = names.text(f"{links}\n\n{folder.description.read_text(encoding='utf-8')}")
            self._runs.log(parent, [], {}, {_DESCRIPTION: text, _DESCRIBED: names.checksum(text)})


def _run_name(trial: TrialState) -> str:
    return f"trial {trial.number}" + (" (defaults)" if trial.origin == "defaults" else "")


def _scores(score: float, best_epoch: int) -> list[tuple[str, float]]:
    return [("score", score), ("best_epoch", best_epoch)]
