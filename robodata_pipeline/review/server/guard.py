"""Keeps out other users of the machine, and other web pages in the user's browser.

Every path begins with a secret. A cookie would not do: browsers send it to every port of a host,
and so to any server that another user runs there.
"""

from collections.abc import Collection
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    # The page places its plots and the timeline's marks with inline styles.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "strict-origin",  # never the path, which holds the secret
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Guard:
    """Review server middleware that refuses requests without the URL's secret or from other pages.

    It also adds security headers to responses.
    """

    def __init__(self, app: ASGIApp, secret: str, public: Collection[str]) -> None:
        self._app, self._secret, self._public = app, secret.encode(), public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = None if scope["path"] in self._public else self._refusal(scope)
        answer = PlainTextResponse(refusal, 403) if refusal else self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        """Says why a request to the review server is refused, if it is."""
        given, _, path = scope["path"].removeprefix("/").partition("/")
        if not compare_digest(given.encode(), self._secret):
            return (
                "Open the whole address that `robodata review` printed, or `robodata dev`. It is "
                "new at each start."
            )
        if path and not _is_from_the_page(scope):  # a link may lead to the page itself
            return "Only the review page itself may ask this."
        return None


def _is_from_the_page(scope: Scope) -> bool:
    """Tells whether the review page itself made a request, by headers that no page can forge."""
    headers = Headers(scope=scope)
    own = f"http://{headers['host']}"
    if scope["method"] not in ("GET", "HEAD"):
        return headers.get("origin") == own
    site = headers.get("sec-fetch-site", "none")
    return headers.get("origin", own) == own and site in ("same-origin", "none")


def guards(secret: str, public: Collection[str]) -> list[Middleware]:
    """Returns the middleware that lets only the user's own review page reach the server.

    The `public` paths need no secret, and so must tell nothing.
    """
    return [
        # A stranger's name that resolves to this machine would count as the page's own origin.
        # Any port will do, so that an SSH tunnel works.
        Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
        Middleware(_Guard, secret, public),
    ]
