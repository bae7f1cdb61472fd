"""Lets in only requests that have the token: in the address, in a header, or in the cookie that those set."""

import hmac
import secrets
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

_REFUSAL = "This needs a token. Open the address that python -m tune.ui has printed.\n"


class Access:
    """One server's token."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        # A browser shares cookies among the ports of a host, so each server needs a name of its own.
        self._cookie = f"warmsweep-{secrets.token_hex(4)}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = self._stated(request) or self._remembered(request)
        if not hmac.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return web.Response(status=403, text=_REFUSAL)
        request["is_admitted"] = True
        return await handler(request)

    async def mark(self, request: web.Request, response: web.StreamResponse) -> None:
        """Called for each response, just before its headers are sent."""
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["X-Frame-Options"] = "SAMEORIGIN"
        if request.get("is_admitted") and "token" in request.query:
            response.headers.add("Set-Cookie", f"{self._cookie}={self.token}; HttpOnly; Path=/; SameSite=Lax")

    def _stated(self, request: web.Request) -> str:
        return request.query.get("token") or request.headers.get("Authorization", "").partition(" ")[2]

    def _remembered(self, request: web.Request) -> str:
        """To a cookie, a neighbour's page on another port is the same site. It may only link to us."""
        origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
        is_ours = site in ("same-origin", "none") and (not origin or urlsplit(origin).netloc == request.host)
        is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        return request.cookies.get(self._cookie, "") if is_ours or is_link else ""
