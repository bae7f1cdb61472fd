"""`tune.load`: a sweep's results, read from its folder. Needs neither Ray nor torch."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tune.analysis.choice import summary_of
from tune.space import flatten
from tune.storage.record import Record

if TYPE_CHECKING:
    import optuna
    import pandas


@dataclass(frozen=True)
class TrialResult:
    """One trial of a `Result`.

    Attributes:
        number: The trial's number, from 0, which is also its index in `Result.trials`.
        status: running, waiting, completed, stopped, infeasible, rejected, interrupted, diverged or failed.
        params: The parameters that the trainable got.
        score: Its value of the sweep's metric, by the space's `score` rule. None if it has none. Under
            `repeats` it is their mean, and the epochs, checkpoints and curves are those of repeat 0.
        best_epoch: The epoch that was scored.
        epochs: How many epochs were recorded, which is also the number of the last one.
        checkpoint: The path of its best checkpoint. None if that was not kept.
        error: Why it failed or was rejected, or None.
        mlflow_run_id: The id of its run in MLflow, or None.
        folder: The trial's folder inside the sweep's.
        checkpoints: The checkpoint files that exist, by name: best, and those of `trial.save`.
        curves: For each metric, its values by epoch.
        scores: Its value of each objective.
        repeat_scores: The score of each repeat that is complete.
        spread: Their standard deviation, or None.
        checkpoint_value: The metric of `checkpoint`, if another training than the scored one wrote it.
    """

    number: int
    status: str
    params: dict[str, Any]
    score: float | None
    best_epoch: int | None
    epochs: int
    checkpoint: Path | None
    error: str | None
    mlflow_run_id: str | None
    folder: Path = field(repr=False)
    checkpoints: dict[str, Path] = field(repr=False)
    curves: dict[str, dict[int, float]] = field(repr=False)
    scores: dict[str, float] = field(repr=False, default_factory=dict)
    repeat_scores: list[float] = field(repr=False, default_factory=list)
    spread: float | None = field(repr=False, default=None)
    checkpoint_value: float | None = field(repr=False, default=None)


class Result:
    """A sweep's results, as `tune.run` and `tune.load` return them.

    Attributes:
        best: The winning trial, which after `confirm` is its choice. None if no trial can win.
        trials: All trials, by number.
        leaderboard: All trials, from the best to the worst, in the order of the report and of MLflow.
        front: The numbers of the trials that no other beats on every objective, from the best on the first.
        folder: The sweep's folder. For a sweep in a bucket, its local copy.
        status: The sweep's status, as in `summary.json`.
        metric: The reported name that trials are compared by.
        mode: min or max.
        mlflow_run_id: The id of the sweep's own run in MLflow, or None.

    Example:
        weights = torch.load(result.best.checkpoint)["model"]
    """

    def __init__(self, record: Record) -> None:
        self._record, summary = record, summary_of(record)
        self.folder: Path = record.folder.path
        self.status: str = summary["status"]
        self.metric: str = summary["metric"]
        self.mode: str = summary["mode"]
        self.mlflow_run_id: str | None = summary["mlflow_run_id"]
        self.trials: list[TrialResult] = [self._trial(entry) for entry in summary["trials"]]
        self.leaderboard: list[TrialResult] = [self.trials[t.number] for t in record.state.leaderboard]
        self.front: list[int] = summary["front"]
        self.best: TrialResult | None = summary["best"] and self.trials[summary["best"]["number"]]

    def __repr__(self) -> str:
        return f"Result({self.folder}, {self.status}, {len(self.trials)} trials, best={self.best})"

    def _repr_html_(self) -> str:
        """The leaderboard, for a notebook."""
        from tune.reporting import formatting, notebook, table

        facts = f"{self.folder}: {self.status}, {formatting.count(len(self.trials), 'trial')}"
        (trials,) = table.leaders(self._record.state, 10).values()
        return f"<p>{escape(facts)}</p>" + notebook.table(self._record, {"": trials})

    def dataframe(self) -> "pandas.DataFrame":
        """One row for each trial: its parameters under `params.`, and each metric at its scored epoch."""
        import pandas

        from tune.reporting.table import further_columns

        columns = ["number", "status", "score", "best_epoch", "epochs", "checkpoint", "error"]
        rows = [{c: getattr(t, c) for c in columns} | flatten({"params": t.params}) for t in self.trials]
        state = self._record.state
        further = further_columns(state, state.trials, {name for row in rows for name in row})
        rows = [row | more for row, more in zip(rows, further, strict=True)]
        return pandas.DataFrame(rows, columns=None if rows else columns).set_index("number")

    def curves(self) -> "pandas.DataFrame":
        """One row for each trial and epoch, and a column for each metric. `repeats` adds a level between."""
        import pandas

        state = self._record.state
        epochs = [done for trial in state.trials for training in trial.trainings for done in training.epochs]
        names = ["number", *["repeat"] * (state.objective.repeats > 1), "epoch"]
        columns = [[getattr(epoch, name) for epoch in epochs] for name in names]
        index = pandas.MultiIndex.from_arrays(columns, names=names)
        return pandas.DataFrame([done.values for done in epochs], index=index)

    def study(self) -> "optuna.Study":
        """An in-memory Optuna study with the same trial numbers, for Optuna's plots and importances."""
        from tune.search.export import as_study

        return as_study(self._record.config, self._record.state)

    def _trial(self, entry: dict[str, Any]) -> TrialResult:
        trial = self._record.state.trials[entry["number"]]
        checkpoints = self._record.checkpoints(trial)
        curves: dict[str, dict[int, float]] = {}
        for done in trial.epochs:
            for name, value in done.values.items():
                curves.setdefault(name, {})[done.epoch] = value
        folder = self._record.folder.trial(trial.number).path
        if entry["checkpoint"]:
            checkpoints["best"] = self._record.folder.path / entry["checkpoint"]
        entry = entry | {"checkpoint": checkpoints.get("best"), "scores": trial.scores}
        entry |= {"repeat_scores": trial.repeat_scores, "spread": trial.spread}
        return TrialResult(**entry, folder=folder, checkpoints=checkpoints, curves=curves)


def load(folder: str | Path) -> Result:
    """Read a sweep's results. This also works while the sweep runs, and after it was killed or moved.

    Args:
        folder: The sweep's folder, or its s3:// or gs:// URI.

    Raises:
        InputError: It is not a sweep's folder, or cannot be read.

    Example:
        tune.load("sweeps/lr/2026-12-25_10-31-07").dataframe()
    """
    return Result(Record.as_it_stands(folder))
