"""The pages of `tune.ui`, and the server that listens for them on loopback.

All links are relative, so that the pages work through a tunnel on any port.
"""

import asyncio
import contextlib
import errno
import hashlib
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from aiohttp import web

from tune.analysis.findings import findings_of
from tune.errors import InputError
from tune.reporting import comparison, formatting, html
from tune.reporting.listing import HEADINGS, Listing
from tune.storage.bucket.paths import uri_of
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.system.mlflow_settings import sqlite_file
from tune.system.redaction import redact, redact_uri
from tune.tracking import leaderboard
from tune.tracking.address import is_server, tracking_uri
from tune.ui import files
from tune.ui.access import Access
from tune.ui.live import LiveSweep
from tune.ui.mlflow_proxy import MlflowProxy, can_serve

_USUAL_PORTS = range(8750, 8800)
_SWEEPS_IN_MEMORY = 16

Page = Callable[[web.Request], web.StreamResponse]


def serve(root: Path, port: int | None, first: Path | None = None) -> None:
    """Returns only by an exception, such as that of Ctrl-C."""
    access, pages, listener = Access(), Pages(root), _listen(port)
    app = web.Application(middlewares=[access.check])
    app.on_response_prepare.append(access.mark)
    app.on_cleanup.append(pages.mlflow.close)
    app.add_routes(pages.routes())
    port = listener.getsockname()[1]
    print(
        f"The sweeps in {formatting.harmless(formatting.path(root))} are here until Ctrl-C:", file=sys.stderr
    )
    print(f"http://127.0.0.1:{port}/{link(first) if first else ''}?token={access.token}", flush=True)
    if "SSH_CONNECTION" in os.environ:
        print(
            f"On your own machine, first run: ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}",
            file=sys.stderr,
        )
    threading.Thread(target=pages.read_ahead, daemon=True).start()
    web.run_app(app, sock=listener, print=None, access_log=None, handle_signals=False, shutdown_timeout=0.5)


def _listen(port: int | None) -> socket.socket:
    for candidate in [*_USUAL_PORTS, 0] if port is None else [port]:
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except (OSError, OverflowError) as error:
            if port is not None:
                why = (
                    "it is in use"
                    if getattr(error, "errno", 0) == errno.EADDRINUSE
                    else "it cannot be opened"
                )
                raise InputError(f"port={port}: {why}. Write another, or leave port= out.") from None
    raise InputError("No port on 127.0.0.1 can be opened.")


def link(folder: Path) -> str:
    return f"sweeps/{quote(os.fsencode(folder.parent.name))}/{quote(os.fsencode(folder.name))}/"


class Pages:
    """Each page is made on a thread, so that a large sweep holds up no other request."""

    def __init__(self, root: Path) -> None:
        self._root, self._listing, self._listing_lock = root, Listing(root), threading.Lock()
        self._live = lru_cache(_SWEEPS_IN_MEMORY)(LiveSweep)
        self._stores: dict[str, str] = {}
        self.mlflow = MlflowProxy()

    def routes(self) -> list[web.RouteDef]:
        sweep = "/sweeps/{name:[^/]+}/{stamp:[^/]+}/"
        pages: dict[str, Page] = {
            "/": self._list,
            "/compare": self._compare,
            "/mlflow/": self._newest_in_mlflow,
            sweep: lambda request: _html(self._sweep(request).report()[0]),
            sweep + "progress": lambda request: web.json_response(self._sweep(request).progress()),
            sweep + "mlflow": lambda request: self._in_mlflow(self._sweep(request).record(), "../../../"),
            sweep + r"trial/{number:\d{1,9}}/": self._trial,
            sweep + r"trial/{number:\d{1,9}}/log": self._log,
            sweep + r"trial/{number:\d{1,9}}/checkpoint": self._checkpoint,
            sweep + "file/{rest:.+}": self._file,
        }
        routes = [web.get(path, _on_a_thread(page)) for path, page in pages.items()]
        return [*routes, web.route("*", "/mlflow/{store}/{rest:.*}", self._forward)]

    def read_ahead(self) -> None:
        """The first reading of many sweeps takes a while, and the user has yet to open the address."""
        with self._listing_lock, contextlib.suppress(InputError):
            self._listing.entries()

    def _list(self, _: web.Request) -> web.Response:
        with self._listing_lock:
            rows = [(link(folder), entry) for folder, entry in self._listing.entries().items()]
        return _html(
            html.render("list.html", root=formatting.path(self._root), headings=HEADINGS[:-1], rows=rows)
        )

    def _compare(self, request: web.Request) -> web.Response:
        folders = [self._folder(*text.split("/")[1:3]) for text in request.query.getall("sweep", [])]
        if len(folders) < 2:
            raise InputError("Go back, and tick at least two sweeps.")
        records = [Record.as_it_stands(uri_of(folder) or folder) for folder in folders]
        comparison.check_alike(records)
        return _html(comparison.as_html([*map(findings_of, records)], is_served=True))

    def _trial(self, request: web.Request) -> web.Response:
        with (sweep := self._sweep(request)).lock:
            record, trial = _trial_of(sweep, request)
            return _html(
                html.render("trial.html", record=record, trial=trial, **files.describe(record, trial))
            )

    def _log(self, request: web.Request) -> web.FileResponse:
        record, trial = _trial_of(self._sweep(request), request)
        return files.response(files.inside(record.folder.path, str(record.folder_of(trial).log)))

    def _checkpoint(self, request: web.Request) -> web.FileResponse:
        with (sweep := self._sweep(request)).lock:
            record, trial = _trial_of(sweep, request)
            path = files.checkpoints_of(record, trial).get("best", "")
        return files.response(files.inside(record.folder.path, str(path)), f"trial-{trial.number}-best.pt")

    def _file(self, request: web.Request) -> web.FileResponse:
        _, _, name, stamp, _, rest = request.rel_url.raw_path.split("/", 5)
        return files.response(files.inside(self._folder(name, stamp), os.fsdecode(unquote_to_bytes(rest))))

    def _newest_in_mlflow(self, _: web.Request) -> web.StreamResponse:
        with self._listing_lock:
            folders = [folder for folder, entry in self._listing.entries().items() if not entry.error]
        for folder in folders:
            if (record := self._live(folder).record()).config.mlflow:
                return self._in_mlflow(record, "../")
        raise web.HTTPNotFound(text="No sweep here is tracked in MLflow.")

    def _in_mlflow(self, record: Record, to_root: str) -> web.StreamResponse:
        page, uri = leaderboard.page_of(record), record.header.launches[-1].mlflow_uri
        if not (page and uri):
            raise web.HTTPNotFound(text="MLflow has no run of this sweep yet.")
        if record.header.launches[-1].slurm_job and sqlite_file(uri) and record.is_driven():
            # SQLite's locks may not hold between this node and the job's.
            raise web.HTTPConflict(
                text="Its MLflow store opens once its Slurm job has ended. The report is live."
            )
        if not can_serve(uri):
            if not is_server(uri):
                raise web.HTTPNotFound(text=f"Open this sweep in {redact_uri(uri)}")
            scheme, _, rest = uri.partition("://")
            raise web.HTTPFound(f"{scheme}://{rest.rpartition('@')[2].rstrip('/')}/{page}")
        uri = tracking_uri(record.config, record.header.launches) or uri  # with its password
        self._stores[key := hashlib.sha256(redact_uri(uri).encode(errors="replace")).hexdigest()[:8]] = uri
        raise web.HTTPFound(f"{to_root}mlflow/{key}/{page}")

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        if (uri := self._stores.get(request.match_info["store"])) is None:
            raise web.HTTPNotFound(text="Open MLflow from a sweep's report, or from the list of sweeps.")
        return await self.mlflow.forward(request, uri, request.rel_url.raw_path.split("/", 3)[3])

    def _sweep(self, request: web.Request) -> LiveSweep:
        return self._live(self._folder(*request.rel_url.raw_path.split("/")[2:4]))

    def _folder(self, *quoted: str) -> Path:
        names = [os.fsdecode(unquote_to_bytes(name)) for name in quoted]
        is_plain = len(names) == 2 and all(name.strip(".") and not {"/", "\0"} & {*name} for name in names)
        if not (is_plain and os.path.isfile(self._root.joinpath(*names, "sweep.json"))):  # noqa: PTH113
            raise web.HTTPNotFound(text="There is no such sweep.")
        return self._root.joinpath(*names)


def _trial_of(sweep: LiveSweep, request: web.Request) -> tuple[Record, TrialState]:
    record, number = sweep.record(), int(request.match_info["number"])
    if number >= len(record.state.trials):
        raise web.HTTPNotFound(text="There is no such trial.")
    return record, record.state.trials[number]


def _html(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/html", headers={"Cache-Control": "no-store"})


def _on_a_thread(page: Page) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await asyncio.to_thread(page, request)
        except InputError as error:
            return web.Response(status=400, text=formatting.printable(redact(str(error))))

    return handle
