"""The saved view that opens a sweep in MLflow's UI as a leaderboard.

MLflow does not document its format, so `tests/ui/test_mlflow.py` opens it in a browser.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from tune.space import flatten
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.tracking import names

ORDER = "tune.score_order"
# The sweep's own run has this order, which sorts before every trial's.
FIRST = "0"
_CLASSIC_PAGES = "workflowType=machine_learning"
# An experiment's tag may be as short as 5,000 characters.
_LONGEST_VIEW = 5000
_MOST_COLUMNS, _MOST_SCATTERS = 12, 4


def view_key(sweep_id: str) -> str:
    return sweep_id[:12]


def page(sweep_id: str, experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{_CLASSIC_PAGES}&viewStateShareKey={view_key(sweep_id)}"


def page_of(record: Record) -> str | None:
    """A sweep's leaderboard, or a single run's page. None until MLflow has it."""
    if "run_id" not in (runs := record.mlflow_runs()):
        return None
    own = f"#/experiments/{runs['experiment_id']}/runs/{runs['run_id']}"
    return own if record.header.kind == "single" else page(record.tracking_id, runs["experiment_id"])


def links(sweep_id: str, experiment_id: str, run_id: str) -> str:
    """Markdown that leads from the sweep's own run to its report and to its leaderboard."""
    report = f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{_CLASSIC_PAGES}"
    return f"[Open the report]({report}) · [Open the leaderboard]({page(sweep_id, experiment_id)})"


def order_of(trial: TrialState, on_front: bool) -> str:
    """Text that sorts as `SweepState.leaderboard` does. MLflow sorts by one key, with ties in its own way."""
    if not trial.can_win:
        return f"z-{trial.number:09d}"
    point, epoch, number = trial.rank_key()
    behind = ["y"] * bool(trial.objective.others and not on_front)
    return "-".join([*behind, *map(_sortable, point.costs), f"{epoch:09d}", f"{number:09d}"])


def _sortable(cost: float) -> str:
    (bits,) = struct.unpack(">Q", struct.pack(">d", cost + 0.0))
    return f"{bits ^ (2**64 - 1 if cost < 0 else 2**63):016x}"


def saved_view(record: Record, metric: str, further: Sequence[str] = ()) -> str:
    """`metric` is the sweep's, and `further` the results to show beside the score, as MLflow names them."""
    name = f"{record.config.name} {record.folder.path.name}"
    paths = dict.fromkeys(path for trial in record.state.trials[:100] for path in _columns(record, trial))
    varied = [axis for axis in record.config.params.axes if axis.key == axis.path and axis.low < axis.high]
    everywhere = [names.key(axis.path) for axis in varied if names.key(axis.path) in paths]
    for most in range(_MOST_COLUMNS, -1, -1):
        view = _view(record, metric, further[:most], [*paths][:most], everywhere[:most])
        # With a name, it is also listed in the UI's menu of views.
        named = {"name": name, "createdAt": round(1000 * record.header.launches[0].time)}
        if len(text := json.dumps(named | {"state": json.dumps(view)})) <= _LONGEST_VIEW:
            break
    return text


def _columns(record: Record, trial: TrialState) -> Iterator[str]:
    logged = flatten(trial.params)
    for path in flatten(record.config.params.searched(trial.params)):
        # A value in a list is logged with its list.
        while path and path not in logged:
            path = path[: max(0, path.rfind("."), path.rfind("["))]
        if path:
            yield names.key(path)


def _view(
    record: Record, metric: str, further: Sequence[str], paths: list[str], everywhere: list[str]
) -> dict[str, Any]:
    score = {"type": "METRIC", "key": "score"}
    against = further[record.state.objective.repeats > 1 :]  # all but the spread
    charts: list[dict[str, Any]] = [
        *({"type": "SCATTER", "xaxis": {"type": "METRIC", "key": key}, "yaxis": score} for key in against),
        {"type": "LINE", "metricKey": metric, "xAxisKey": "step", "lineSmoothness": 0},
    ]
    # MLflow's parallel coordinates would invent values for a parameter that a trial lacks.
    if everywhere:
        charts.append({"type": "PARALLEL", "selectedParams": everywhere, "selectedMetrics": ["score"]})
    charts += [
        {"type": "SCATTER", "xaxis": {"type": "PARAM", "key": path}, "yaxis": score}
        for path in paths[:_MOST_SCATTERS]
    ]
    columns = [*(f"metrics.`{key}`" for key in ("score", *further)), *(f"params.`{path}`" for path in paths)]
    columns += ["tags.`front`"] * bool(record.config.other_objectives)
    # MLflow shows every digit of a number, and cuts off the exponent first.
    widths = {column: 210 if column.startswith("params") else 180 for column in columns if column[0] != "t"}
    columns += ["tags.`status`", "tags.`progress`", "tags.`epoch`", "tags.`why`"]
    return {
        "searchFilter": f"tags.`tune.sweep` = '{record.tracking_id}'",
        "orderByKey": f"tags.`{ORDER}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        # Room for the whole sentence. MLflow gives widths only to the columns that have an order.
        "columnOrder": columns,
        "columnWidths": widths | {"tags.`epoch`": 80, "tags.`why`": 720},
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [
            {"uuid": "sweep", "name": "Sweep", "display": True, "isReordered": True, "columns": 2}
        ],
        "compareRunCharts": [
            {"uuid": f"chart-{index}", "metricSectionId": "sweep", "runsCountToCompare": 100, **chart}
            for index, chart in enumerate(charts)
        ],
    }
