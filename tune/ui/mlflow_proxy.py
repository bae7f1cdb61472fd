"""Passes requests on to MLflow's own server, so that its UI lies behind our token.

For a database, that server is started when it is first needed, on a socket in a folder that only this user
can open. So it has no port.
"""

import asyncio
import contextlib
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from tune.system.mlflow_settings import LEAN_SERVER, NO_TELEMETRY, sqlite_file
from tune.system.redaction import redact
from tune.tracking.address import is_server
from tune.worker.supervised import Supervised

_SECONDS_TO_START, _MOST_SERVERS = 120, 3
_PASSED_ON = ("Accept", "Accept-Encoding", "Content-Type", "Content-Length", "If-None-Match", "Range")
_NOT_PASSED_BACK = {"connection", "keep-alive", "transfer-encoding", "set-cookie", "date", "server"}


def can_serve(uri: str) -> bool:
    """A server elsewhere is linked to, since the browser reaches it, and logs in to it, by itself."""
    if is_server(uri):
        return urlsplit(uri).hostname in ("127.0.0.1", "localhost") and "@" not in uri
    return not uri.startswith("databricks")


class MlflowProxy:
    """One server for each store. Under Slurm each sweep has a store, so only the latest few are kept."""

    def __init__(self) -> None:
        self._servers: dict[str, tuple[aiohttp.ClientSession, contextlib.AsyncExitStack]] = {}
        self._starting = asyncio.Lock()

    async def forward(self, request: web.Request, uri: str, rest: str) -> web.StreamResponse:
        """`rest` is the path below the server's root, as it was sent."""
        session = await self._session(uri)
        query = "&".join(part for part in request.rel_url.raw_query_string.split("&") if part[:6] != "token=")
        base = uri.rstrip("/") if is_server(uri) else "http://localhost"
        url = URL(f"{base}/{rest}{'?' * bool(query)}{query}", encoded=True)
        headers = {"Accept-Encoding": "identity"} | {
            k: request.headers[k] for k in _PASSED_ON if k in request.headers
        }
        body = request.content if request.body_exists else None
        try:
            answer = await session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            )
        except aiohttp.ClientError as error:
            if not is_server(uri) and uri in self._servers:  # the next request starts it again
                await self._servers.pop(uri)[1].aclose()
            raise web.HTTPBadGateway(text=f"MLflow does not answer: {error}") from None
        async with answer:
            kept = [pair for pair in answer.headers.items() if pair[0].lower() not in _NOT_PASSED_BACK]
            response = web.StreamResponse(status=answer.status, headers=kept)
            with contextlib.suppress(ConnectionError):  # the browser has moved on
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await response.write(piece)
            return response

    async def close(self, _: web.Application) -> None:
        while self._servers:
            await self._servers.popitem()[1][1].aclose()

    async def _session(self, uri: str) -> aiohttp.ClientSession:
        async with self._starting:
            if uri not in self._servers:
                if len(self._servers) >= _MOST_SERVERS:
                    await self._servers.pop(next(iter(self._servers)))[1].aclose()
                async with contextlib.AsyncExitStack() as stack:
                    connector = None if is_server(uri) else aiohttp.UnixConnector(await _start(uri, stack))
                    session = aiohttp.ClientSession(
                        connector=connector,
                        auto_decompress=False,
                        cookie_jar=aiohttp.DummyCookieJar(),
                        timeout=aiohttp.ClientTimeout(),
                    )
                    self._servers[uri] = await stack.enter_async_context(session), stack.pop_all()
            self._servers[uri] = self._servers.pop(uri)
            return self._servers[uri][0]


async def _start(uri: str, stack: contextlib.AsyncExitStack) -> str:
    """Returns the path of its socket. It ends with this process, also if that is killed."""
    if (file := sqlite_file(uri)) and not file.exists():
        raise web.HTTPNotFound(text=f"{file} is gone. To fill a store again, run tune.report on the sweep.")
    # Not under TMPDIR, which may be longer than a socket's path can be.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warmsweep-ui-", dir="/tmp")))
    socket, log = folder / "socket", folder / "log.txt"
    options = f"--uvicorn-opts=--uds {shlex.quote(str(socket))} --no-access-log"
    words = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1", "--no-serve-artifacts", options]
    # In a variable, so that a password is on no command line.
    variables = os.environ | LEAN_SERVER | NO_TELEMETRY | {"MLFLOW_BACKEND_STORE_URI": uri}
    order = {
        "words": words,
        "environment": variables,
        "cwd": str(file.parent if file else Path.cwd()),
        "patience": 1,
    }
    with log.open("w") as output:
        server = Supervised.start([sys.executable, "-IS"], os.environ, [output.fileno()] * 2, order)
    stack.enter_context(server)
    deadline = time.monotonic() + _SECONDS_TO_START
    while not socket.exists():
        if server.has_ended or time.monotonic() > deadline:
            said = redact(log.read_text(errors="replace")[-2000:], uri)
            raise web.HTTPBadGateway(text=f"MLflow did not start.\n\n{said}")
        await asyncio.sleep(0.05)
    return str(socket)
