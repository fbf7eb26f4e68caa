"""Keeps other web pages from reading or changing anything through the user's browser."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    # Plotly styles its drawings inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _SameOrigin:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = PlainTextResponse("Only the review page itself may ask this.", 403)
        await (self._app if _is_allowed(scope) else refusal)(scope, receive, send_with_headers)


def _is_allowed(scope: Scope) -> bool:
    """Browsers set these headers themselves, and no page can change them."""
    headers = Headers(scope=scope)
    own = f"http://{headers['host']}"
    if scope["method"] not in ("GET", "HEAD"):
        return headers.get("origin") == own
    if scope["path"] == "/":  # a link may lead to the page, which holds no data
        return True
    site = headers.get("sec-fetch-site", "none")
    return headers.get("origin", own) == own and site in ("same-origin", "none")


GUARDS = [
    # A stranger's name that resolves to this machine would count as the page's own origin.
    # Any port will do, so that an SSH tunnel works.
    Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
    Middleware(_SameOrigin),
]
