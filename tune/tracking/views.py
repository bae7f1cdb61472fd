"""Sets up a sweep's pages in MLflow's UI: the saved view and the description."""

import zlib

from tune.storage.record import Record
from tune.tracking import leaderboard, names
from tune.tracking.runs import Run, Runs

_DESCRIPTION = "mlflow.note.content"
_DESCRIBED = "tune.described"


class UiViews:
    """Keeps the saved view and the parent run's description up to date."""

    def __init__(self, runs: Runs, record: Record, experiment_id: str) -> None:
        self._runs, self._record, self._experiment = runs, record, experiment_id
        self._view: str | None = None
        self._seen: tuple[int, int, str] | None = None

    def sync_view(self, parent: Run) -> None:
        record, state, client = self._record, self._record.state, self._runs.client
        seen = len(state.trials), len(state.leads), state.status
        if record.header.kind != "sweep" or seen == self._seen:
            return
        metrics, objective = self._runs.metric_names, state.objective
        further = [*map(metrics.scored, ["spread"] * (objective.repeats > 1) + objective.names[1:])]
        view = leaderboard.saved_view(record, metrics.of("epoch", objective.metric), further)
        if view != self._view:
            self._runs.log(parent, [], {}, {leaderboard.ORDER: leaderboard.FIRST})
            key = f"mlflow.sharedViewState.{leaderboard.view_key(record.header.id)}"
            client.set_experiment_tag(self._experiment, key, view)
        self._view, self._seen = view, seen

    def sync_description(self, parent: Run) -> None:
        folder = self._record.folder
        if self._record.state.status == "running" or not folder.description.exists():
            return
        # A description that the user has edited in the UI stays theirs.
        if parent.tags.get(_DESCRIBED) in (None, _mark(parent.tags.get(_DESCRIPTION, ""))):
            links = leaderboard.links(self._record.header.id, self._experiment, parent.id)
            text = names.text(f"{links}\n\n{folder.description.read_text(encoding='utf-8')}")
            self._runs.log(parent, [], {}, {_DESCRIPTION: text, _DESCRIBED: _mark(text)})


def _mark(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
