"""Serves the review page of every dataset beside `robodata dev`, for Dagster's links to lead to."""

import secrets
import threading
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from starlette.routing import Router

from robodata_pipeline.cli.ports import listen
from robodata_pipeline.cli.serving import address_of, serve_app
from robodata_pipeline.cli.terminal import TerminalProgress, warn
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.pipeline.measuring import reviewing
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree
from robodata_pipeline.review.links import review_port
from robodata_pipeline.review.server.app import dataset_routes
from robodata_pipeline.review.server.entry import Entry
from robodata_pipeline.review.server.project_app import project_app


def serve_review_pages(config_file: str, dagster_port: str) -> None:
    """Serves the review pages of a datasets.yaml, and opens each dataset at its first visit."""
    file = Path(config_file)
    try:
        server = listen(review_port(file))
    except RobodataError:
        warn(f"port {review_port(file)} is taken, so Dagster's links to episodes will not work")
        server = listen(0)
    with server, ExitStack() as reviews:
        secret, datasets = secrets.token_hex(16), _OpenDatasets(file, reviews)
        app = project_app(
            lambda: [*load_project(file).entries], datasets.routes, secret, int(dagster_port)
        )
        address = f"{address_of(server, secret)}#dagster"
        greeting = f"Open {address} for Dagster, on port {dagster_port} (Ctrl-C stops it)"
        serve_app(app, server, greeting)


class _OpenDatasets:
    """The datasets of a project whose review pages have been visited, each with its routes."""

    def __init__(self, config_file: Path, reviews: ExitStack) -> None:
        self._config_file = config_file
        self._opening: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._routes: dict[str, Router] = {}
        self._trees: dict[str, str] = {}
        self._opener = cache(
            lambda entry: reviews.enter_context(reviewing(entry, TerminalProgress(entry.name)))
        )

    def routes(self, name: str, is_new_visit: bool) -> Router:
        """Returns the routes of a dataset's review page, and lists its episodes if need be.

        At a new visit it lists them again if the source or the settings have changed, since a link
        may lead to an episode that was recorded meanwhile.
        """
        if name in self._routes and not is_new_visit:
            return self._routes[name]
        entry = Entry(self._config_file, name)
        config = entry.project().dataset(name).model_copy(update={"edits": None})
        with self._opening[name]:
            if (tree := fingerprint_tree(config).key) != self._trees.get(name):
                self._routes[name], self._trees[name] = dataset_routes(self._opener(entry)), tree
            return self._routes[name]
