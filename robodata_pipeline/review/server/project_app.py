"""Routes requests to the review pages of all of a project's datasets, and leads links to them.

A link holds no secret. The list of datasets, whose address has it, leaves it in the browser's
storage for this host and port, and can then forward to Dagster. The page that a link opens takes
the secret from there. It is good for one run of the server, so whoever takes the port afterwards
learns nothing of use.
"""

import asyncio
from collections.abc import Callable
from html import escape
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import Receive, Scope, Send

from robodata_pipeline.review.links import LINK_PATH
from robodata_pipeline.review.server.app import STATIC, guarded_app

_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>robodata review</title>
<link rel="icon" href="data:,">
<script type="module" src="{LINK_PATH}.js"></script>
<body style="font: 16px/1.6 system-ui; margin: 3em auto; max-width: 40em; color-scheme: light dark">
<h1>robodata review</h1>
"""
_LOCKED = """<p id="locked" hidden>Open the address that <code>robodata dev</code> printed in its
terminal, in a new tab of this browser. This tab then goes on. That is needed once for each start,
and keeps this machine's other users out.</p>"""
# No dataset's name has a dot.
_TO_DAGSTER = """<p><a id="dagster" href="to.dagster">Dagster</a> opens once it has started, and its
links to these datasets now work in this browser."""


def project_app(
    names: Callable[[], list[str]],
    routes_of: Callable[[str, bool], Router],
    secret: str,
    dagster_port: int,
) -> Starlette:
    """Makes the web app that lists datasets at /SECRET/, and has a page for each at /SECRET/NAME/.

    `routes_of` takes a dataset's name, and whether the browser is loading the page itself.
    """

    def list_datasets(request: Request) -> Response:
        items = "".join(f'<li><a href="{quote(name)}/">{escape(name)}</a>' for name in names())
        return HTMLResponse(f"{_PAGE}{_TO_DAGSTER}<ul>{items}</ul>")

    async def to_dagster(request: Request) -> Response:
        while True:
            try:
                _, connection = await asyncio.open_connection("127.0.0.1", dagster_port)
            except ConnectionError:  # it takes some seconds to start
                await asyncio.sleep(0.2)
            else:
                connection.close()
                # The graph, since the front page leaves out the runs of `robodata build`.
                return RedirectResponse(f"http://127.0.0.1:{dagster_port}/asset-groups")

    async def to_dataset(scope: Scope, receive: Receive, send: Send) -> None:
        name = scope["path_params"]["name"]
        is_new_visit = scope["path"] == f"/{secret}/{name}/"
        routes = await run_in_threadpool(routes_of, name, is_new_visit)
        await routes(scope, receive, send)

    public = [
        Route(LINK_PATH, lambda _: HTMLResponse(_PAGE + _LOCKED)),
        Route(f"{LINK_PATH}.js", lambda _: FileResponse(STATIC / "links.js")),
    ]
    private = Router(
        [Route("/", list_datasets), Route("/to.dagster", to_dagster), Mount("/{name}", to_dataset)]
    )
    return guarded_app(private, secret, public)
