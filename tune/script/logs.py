"""Reads metrics from the files that a command logs to, while it writes them. Each kind has a class."""

import contextlib
import csv
import importlib
import json
import logging
import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pathspec import GitIgnoreSpec

from tune.errors import CommandError
from tune.script.parsing import numbers_in
from tune.storage.script_files import LOGGED_ARTIFACTS, LOGGED_RUN
from tune.system.environment import environment
from tune.system.mlflow_settings import FILE_STORE, NO_TELEMETRY, QUIET, SQLITE

# Values that are logged one by one belong together, if they have one step and come within this time.
_SECONDS_FOR_A_STEP = 0.2
# A folder of plain files needs no set-up, for which a new SQLite store would take seconds in each trial.


@dataclass
class Row:
    """What a command has logged at one time."""

    data: dict[str, Any]
    # The name of its file or folder, where several may log the same name.
    place: str = ""
    step: float | None = None
    # When each value was logged, if the log says.
    times: Mapping[str, float] | None = None


class Log:
    """One kind of log. It is told of each file that the command writes, and reads those that are its own."""

    # Whether a row can be read only some time after the command has logged it.
    is_late: ClassVar[bool] = True

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        """Called before a change. `is_new` says that the content is about to be replaced.

        None says that the file has changed already, in a way that is not known.
        """

    def rows(self, is_over: bool) -> Iterator[Row]:
        """Those that have come since the last call. Once the command `is_over`, nothing is held back."""
        raise NotImplementedError


class _Table:
    """One file. A command may append to it, or write it anew with more rows or with only the latest."""

    def __init__(self, path: str, name: str) -> None:
        self._path, self._name = path, name
        self._offset, self._ending = 0, b""
        self._header: list[str] | None = None
        # A digest of each row that was there before the command, and the count and the first of its own.
        self._inherited: list[int] = []
        self._count = self._first = 0
        self._is_rewritten = False

    def inherit(self) -> None:
        self._inherited = [*map(_digest, self._read(is_over=True))]

    def rewind(self) -> None:
        self._offset, self._header, self._is_rewritten = 0, None, True

    def rows(self, is_over: bool) -> Iterator[Row]:
        rows = self._read(is_over)
        if self._is_rewritten and rows:
            old = len(self._inherited)
            if len(rows) > old and [*map(_digest, rows[:old])] == self._inherited:
                del rows[:old]
            else:
                self._inherited = []
            is_same = self._count and _digest(rows[0]) == self._first
            if is_same and len(rows) < self._count:  # it is still being written
                return self.rewind()
            self._count *= bool(is_same or len(rows) > self._count)
            rows, self._is_rewritten = rows[self._count :], False
        self._first = _digest(rows[0]) if rows and not self._count else self._first
        self._count += len(rows)
        yield from (Row(data, self._name) for data in rows)

    def _read(self, is_over: bool) -> list[dict[str, Any]]:
        rows, is_csv = [], self._path.endswith(".csv")
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), Path(self._path).open("rb") as file:
            if self._offset and _before(file, self._offset) != self._ending:
                self.rewind()
            file.seek(self._offset)
            for line in iter(file.readline, b""):
                # A quoted cell may have several lines.
                while is_csv and line.count(b'"') % 2 and (more := file.readline()):
                    line += more
                if not is_over and not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                with contextlib.suppress(ValueError):
                    if isinstance(data := self._by_header(line) if is_csv else json.loads(line), dict):
                        rows.append({name: value for name, value in data.items() if value != ""})
            self._ending = _before(file, self._offset)
        return rows

    def _by_header(self, line: bytes) -> dict[str, str] | None:
        cells = _cells(line)
        header = self._header = self._header or cells
        return dict(zip(header, cells, strict=False)) if cells and cells != header else None


class Tables(Log):
    """CSV and JSON lines. Rows that were there before the command began are not its own."""

    is_late = False

    def __init__(self, glob: str) -> None:
        self._glob = GitIgnoreSpec.from_lines([f"/{glob.replace('../', '_parent/')}"])
        self._tables: dict[str, _Table] = {}

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        if path not in self._tables and self._glob.match_file(name.replace("../", "_parent/")):
            self._tables[path] = _Table(path, name)
            if is_new is not None:
                self._tables[path].inherit()
        if is_new and path in self._tables:
            self._tables[path].rewind()

    def rows(self, is_over: bool) -> Iterator[Row]:
        for table in self._tables.values():
            yield from table.rows(is_over)


def _digest(row: Mapping[str, Any]) -> int:
    """The same after a library has read the row and written it again."""
    return hash(tuple(sorted(f"{value:.10g}" for value in numbers_in(row).values())))


def _cells(line: bytes) -> list[str]:
    with contextlib.suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line.decode("utf-8-sig", errors="replace")]), [])]
    return []


def _before(file: Any, offset: int) -> bytes:
    return os.pread(file.fileno(), min(offset, 256), max(0, offset - 256))


class _Scalars(Log):
    """A log of single values, which are joined into a row for each step."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Row, float]] = {}

    def _scalars(self, is_over: bool) -> Iterator[tuple[str, str, float, int, float]]:
        """The place, name, value, step and time of each new one."""
        raise NotImplementedError

    def rows(self, is_over: bool) -> Iterator[Row]:
        for place, name, value, step, when in self._scalars(is_over):
            row, since = self._open.pop(place, (None, 0.0))
            if row and (row.step != step or name in row.data):
                yield row
                row = None
            row, since = (row, since) if row else (Row({}, place, step, {}), time.monotonic())
            row.data[name], row.times = value, {**(row.times or {}), name: when}
            self._open[place] = row, since
        for place, (row, since) in [*self._open.items()]:
            if is_over or time.monotonic() - since > _SECONDS_FOR_A_STEP:
                del self._open[place]
                yield row


class TensorBoard(_Scalars):
    """Event files, through TensorBoard's own loader."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[str, str] = {}
        self._loaders: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        if "tfevents" in Path(name).name:
            self._places[path] = str(Path(name).parent)

    def _scalars(self, is_over: bool) -> Iterator[tuple[str, str, float, int, float]]:
        for path in (path for path in self._places if _has_grown(path, self._sizes)):
            if path not in self._loaders:
                module = _library("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
                self._loaders[path] = module.LegacyEventFileLoader(path)
            for event in self._loaders[path].Load():
                for one in event.summary.value:
                    if (value := _scalar(one)) is not None:
                        yield self._places[path], one.tag, value, event.step, event.wall_time


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if not value.HasField("tensor") or value.tensor.tensor_shape.dim:
        return None
    number = _library("tensorboard.util.tensor_util", "tensorboard").make_ndarray(value.tensor)
    return float(number) if number.dtype.kind in "fiu" else None


class Mlflow(_Scalars):
    """The store that the command is given, and any that it makes among its files, through MLflow's client.

    Args:
        scratch: Where the first of these lies, as `mlruns`.
    """

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch, self._stores = scratch, {scratch / "mlruns"}
        self.variables = {"MLFLOW_TRACKING_URI": (scratch / "mlruns").as_uri(), **FILE_STORE}
        self._sizes: dict[str, int] = {}
        self._seen: Counter[tuple[str, str]] = Counter()
        self._next_look = 0.0

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        if run := re.fullmatch(r"(.+)/\d+/[0-9a-f]{32}/meta\.yaml", path):
            self._stores.add(Path(run[1]))
        elif path.endswith((".db", ".sqlite")):
            self._stores.add(Path(path))

    def export(self, folder: Path) -> list[tuple[str, int, float]]:
        """Writes the runs' parameters, tags and artifacts into the folder, and returns their metrics."""
        logged: dict[str, dict[str, str]] = {"params": {}, "tags": {}}
        points, artifacts = [], folder / LOGGED_ARTIFACTS
        for store in self._stores:
            with self._runs(store) as (client, runs):
                for run in runs:
                    logged["params"] |= run.data.params
                    logged["tags"] |= {k: v for k, v in run.data.tags.items() if not k.startswith("mlflow.")}
                    for name in run.data.metrics:
                        points += [
                            (name, p.step, p.value) for p in client.get_metric_history(run.info.run_id, name)
                        ]
                    artifacts.mkdir(parents=True, exist_ok=True)
                    (folder / LOGGED_RUN).write_text(json.dumps(logged))
                    client.download_artifacts(run.info.run_id, "", str(artifacts))
                for model in (
                    client.search_logged_models([*{run.info.experiment_id for run in runs}]) if runs else ()
                ):
                    download = _library("mlflow.artifacts", "mlflow").download_artifacts
                    download(model.artifact_location, dst_path=str(artifacts / model.name))
        return points

    def _scalars(self, is_over: bool) -> Iterator[tuple[str, str, float, int, float]]:
        if not is_over and time.monotonic() < self._next_look:
            return
        points = []
        for store in self._stores:
            files = [store] if store.is_file() else store.glob("*/*/metrics/**/*")
            if sum(_has_grown(str(file), self._sizes) for file in files) or is_over:
                with self._runs(store) as (client, runs):
                    began = time.monotonic()
                    points += [point for run in runs for point in self._new_points(client, run)]
                    # The client can only read a whole curve, which takes longer as that grows.
                    self._next_look = time.monotonic() + 4 * (time.monotonic() - began)
        for point in sorted(points, key=lambda point: (point.timestamp, point.step)):
            # Rounded up, since a save just before it may be in the same millisecond.
            yield "", point.key, point.value, point.step, (point.timestamp + 1) / 1000

    def _new_points(self, client: Any, run: Any) -> Iterator[Any]:
        for key in ((run.info.run_id, name) for name in run.data.metrics):
            curve = sorted(client.get_metric_history(*key), key=lambda point: (point.timestamp, point.step))
            yield from curve[self._seen[key] :]
            self._seen[key] = len(curve)

    @contextlib.contextmanager
    def _runs(self, store: Path) -> Iterator[tuple[Any, list[Any]]]:
        """A client, and the store's runs from the oldest on. None while the command is still making one."""
        client, runs = None, []
        with environment({**FILE_STORE, **NO_TELEMETRY, **QUIET}):
            if uri := self._readable(store):
                mlflow = _library("mlflow", "mlflow")
                logging.disable(logging.WARNING)  # it would complain of each file that is half written
                try:
                    client = mlflow.MlflowClient(uri)
                    experiments = [one.experiment_id for one in client.search_experiments()]
                    runs = client.search_runs(experiments, order_by=["start_time"])
                except (mlflow.MlflowException, OSError, ValueError):
                    self._sizes.clear()
                finally:
                    logging.disable(logging.NOTSET)
            yield client, runs

    def _readable(self, store: Path) -> str | None:
        if not store.is_file():
            return store.as_uri() if any(store.glob("*/*/meta.yaml")) else None
        # A copy, since a client sets up or locks the store that it opens.
        copy = self._scratch / "mlflow-copy.db"
        with contextlib.suppress(sqlite3.Error), contextlib.ExitStack() as stack:
            source = stack.enter_context(
                contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, timeout=0))
            )
            source.execute("begin")  # without a wait, since the command may hold the lock and wait for us
            if source.execute("select run_uuid from runs").fetchone():
                source.backup(stack.enter_context(contextlib.closing(sqlite3.connect(copy))))
                return f"{SQLITE}{copy}"
        self._sizes.pop(str(store), None)
        return None


class Wandb(Log):
    """The `.wandb` file of an offline run.

    W&B has no reader for it in Python. Its records are W&B's own messages, in the framing of LevelDB's log.
    """

    variables: ClassVar = {"WANDB_MODE": "offline", "WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL": "0.1"}
    _HEADER, _BLOCK, _WHOLE, _LAST = 7, 2**15, 1, 4

    def __init__(self) -> None:
        self._offsets: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        if name.endswith(".wandb"):
            self._offsets.setdefault(path, self._HEADER)

    def rows(self, is_over: bool) -> Iterator[Row]:
        for path in (path for path in self._offsets if _has_grown(path, self._sizes)):
            for message in self._messages(path):
                history = (
                    _library("wandb.proto.wandb_internal_pb2", "wandb").Record.FromString(message).history
                )
                if data := {
                    one.key or ".".join(one.nested_key): json.loads(one.value_json) for one in history.item
                }:
                    own = {name: value for name, value in data.items() if not name.startswith("_")}
                    its = {name.lstrip("_"): value for name, value in data.items() if name not in own}
                    yield Row(own, step=its.get("step"), times=dict.fromkeys(own, its.get("timestamp", 0)))

    def _messages(self, path: str) -> Iterator[bytes]:
        with open(path, "rb") as file:  # noqa: PTH123
            offset, message = self._offsets[path], b""
            while True:
                room = -offset % self._BLOCK
                file.seek(offset + room * (room < self._HEADER))
                header = file.read(self._HEADER)
                piece = file.read(length := int.from_bytes(header[4:6], "little"))
                if len(header) < self._HEADER or len(piece) < length:
                    return
                offset, message = file.tell(), message + piece
                if header[6] in (self._WHOLE, self._LAST):
                    self._offsets[path] = offset
                    yield message
                    message = b""


def _has_grown(path: str, sizes: dict[str, int]) -> bool:
    """Whether the file has changed since the last look."""
    with contextlib.suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        before, sizes[path] = sizes.get(path), status.st_size + status.st_mtime_ns
        return before != sizes[path]
    return False


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        what = f"reading its log needs {package} in the sweep's own Python. Run: pip install {package}"
        raise CommandError(what, ends_sweep=True) from None
