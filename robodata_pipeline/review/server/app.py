"""Routes the review page's requests. Plain functions run in threads, so none stops another."""

import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles

from robodata_pipeline.config.settings import problems
from robodata_pipeline.core.errors import RobodataError, explain_os_error
from robodata_pipeline.review.server.changes import Changes, save_changes
from robodata_pipeline.review.server.dataset import NotFound, ReviewedDataset
from robodata_pipeline.review.server.guard import guards
from robodata_pipeline.review.server.selection import Selection, describe_selection
from robodata_pipeline.review.server.table import Query

MOST_STEPS_OF_FRAMES = 64

STATIC = Path(__file__).with_name("static")


class _Steps(BaseModel):
    """The range of an episode's steps whose plots or frames the review page asks for."""

    start: int = Field(ge=0)
    stop: int = Field(ge=0)
    stride: int = Field(1, ge=1)  # of frames
    packed: bool = False
    columns: bool = False


class _Routes:
    """The handlers of the review page's requests, which share the dataset as last listed."""

    def __init__(self, open_dataset: Callable[[], ReviewedDataset]) -> None:
        self._open, self._measuring = open_dataset, threading.Lock()
        self._dataset = open_dataset()
        self._latest = self._dataset.measuring

    def dataset(self, request: Request) -> Response:
        return _json(self._dataset.describe())

    def measure(self, request: Request) -> Response:
        with self._measuring:
            opened = self._open()
            self._latest = opened.measuring
            opened.measuring.wait()  # meanwhile the earlier measures serve
            if opened.measuring_problem and not self._dataset.measuring_problem:
                raise RobodataError(opened.measuring_problem)
            self._dataset = opened
        return self.dataset(request)

    def progress(self, request: Request) -> Response:
        activity = self._latest.activity
        return _json(activity and activity._asdict())

    def episodes(self, request: Request) -> Response:
        return _json(self._dataset.episodes(Query.model_validate(_given(request))))

    def numbers(self, request: Request) -> Response:
        return _json({"numbers": self._dataset.numbers(Query.model_validate(_given(request)))})

    def episode(self, request: Request) -> Response:
        return _json(self._dataset.episode(request.path_params["number"]))

    def series(self, request: Request) -> Response:
        number, steps = request.path_params["number"], _Steps.model_validate(_given(request))
        wanted = range(steps.start, steps.stop)
        return _json(self._dataset.series(number, wanted, steps.packed, steps.columns))

    def frames(self, request: Request) -> Response:
        number, steps = request.path_params["number"], _Steps.model_validate(_given(request))
        wanted = range(steps.start, steps.stop, steps.stride)
        if wanted[MOST_STEPS_OF_FRAMES:]:
            raise RobodataError(f"ask for the frames of at most {MOST_STEPS_OF_FRAMES} steps.")
        content = self._dataset.frames(number, wanted)
        # Else the browser would write every frame that it plays to the disk.
        return Response(content, 200, {"Cache-Control": "no-store"}, "application/octet-stream")

    def strip(self, request: Request) -> Response:
        camera = request.query_params.get("camera", "")
        return _json(self._dataset.gallery.strip(request.path_params["number"], camera))

    def seen(self, request: Request) -> Response:
        return _json(self._dataset.seen.numbers())

    def see(self, request: Request) -> Response:
        self._dataset.seen.add(request.path_params["number"])
        return _json({})

    async def selection(self, request: Request) -> Response:
        selection = Selection.model_validate_json(await request.body())
        return _json(await run_in_threadpool(describe_selection, self._dataset, selection))

    async def edit(self, request: Request) -> Response:
        changes = Changes.model_validate_json(await request.body())
        return _json(await run_in_threadpool(save_changes, self._dataset, changes))


def dataset_routes(open_dataset: Callable[[], ReviewedDataset]) -> Router:
    """Makes the routes of one dataset's review page.

    It calls `open_dataset` now, and again whenever the user asks for new measures.
    """
    routes, episode = _Routes(open_dataset), "/api/episodes/{number:int}"
    paths = [
        Route("/", lambda _: FileResponse(STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=STATIC)),
        Route("/api/dataset", routes.dataset),
        Route("/api/measure", routes.measure, methods=["POST"]),
        Route("/api/progress", routes.progress),
        Route("/api/episodes", routes.episodes),
        Route("/api/numbers", routes.numbers),
        Route(episode, routes.episode),
        Route(f"{episode}/series", routes.series),
        Route(f"{episode}/frames", routes.frames),
        Route(f"{episode}/strip", routes.strip),
        Route(f"{episode}/seen", routes.see, methods=["POST"]),
        Route("/api/seen", routes.seen),
        Route("/api/selection", routes.selection, methods=["POST"]),
        Route("/api/edits", routes.edit, methods=["POST"]),
    ]
    return Router(paths)


def guarded_app(routes: Router, secret: str, public: Sequence[Route] = ()) -> Starlette:
    """Makes a web app with `routes` under /SECRET/, which answers errors with their messages."""
    return Starlette(
        routes=[Mount(f"/{secret}", routes), *public],
        middleware=guards(secret, [route.path for route in public]),
        exception_handlers=dict.fromkeys([RobodataError, OSError, ValidationError], _explain),
    )


def _given(request: Request) -> dict[str, str]:
    return {name: value for name, value in request.query_params.items() if value}


def _json(values: object) -> Response:
    """Returns a JSON response in ASCII, since a file's name may not be UTF-8."""
    return Response(json.dumps(values, separators=(",", ":")), media_type="application/json")


def _explain(request: Request, error: Exception) -> Response:
    """Turns an error into a response with its message and a fitting HTTP status."""
    if isinstance(error, ValidationError):
        place, text = problems(error)[0]
        return PlainTextResponse(f"{'.'.join(place)}: {text}".removeprefix(": "), 400)
    if isinstance(error, OSError):
        return PlainTextResponse(str(RobodataError(explain_os_error(error))), 500)
    return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 409)
