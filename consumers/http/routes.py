"""A worker's HTTP routes: /metrics, /healthz, /readyz, /predict, /events and the live page."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from ..live_page.live import LiveView
from ..metrics.collector import Collector
from ..metrics.monitor import Monitor
from .posting import PostRoute

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FOREIGN_HOST = "this worker listens on loopback: open it as localhost or 127.0.0.1\n"


def routes(
    monitor: Monitor,
    live: LiveView,
    may_show_page: Callable[[str], bool],
    predict: PostRoute | None,
    events: PostRoute | None,
) -> Starlette:
    """Build the app that answers a worker's routes. `may_show_page` vets a `Host` header.

    Plain functions run in threads. The probes are coroutines, so they wait for no thread.
    """
    registry = CollectorRegistry()
    registry.register(Collector(monitor))
    ProcessCollector(registry=registry)
    assets = _page_files()
    posts = {"predict": predict, "events": events}

    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=content_type)

    async def healthz(request: Request) -> Response:
        return _probe(monitor.health.alive, "the worker's loop has stalled\n")

    async def readyz(request: Request) -> Response:
        return _probe(monitor.health.serving, "starting, rebalancing or reconnecting\n")

    async def readyz_route(name: str, request: Request) -> Response:
        route = posts[name]
        return _probe(route.ready, f"{route.unready}\n") if route else _is_off(name)

    async def post(name: str, request: Request) -> Response:
        route = posts[name]
        if not route:
            return _is_off(name)
        if not may_show_page(request.headers.get("Host", "")):
            return PlainTextResponse(_FOREIGN_HOST, 403)
        if request.method != "POST":
            return PlainTextResponse(
                "POST a JSON record; see /openapi.json\n", 405, {"Allow": "POST"}
            )
        return await route.respond(request)

    async def openapi(request: Request) -> Response:
        route = predict or events
        if not route:
            return _is_off("predict")
        if not may_show_page(request.headers.get("Host", "")):
            return PlainTextResponse(_FOREIGN_HOST, 403)
        return JSONResponse(route.description)

    def page(request: Request) -> Response:
        """Give one of the live page's files, or its data."""
        name = request.path_params["name"]
        if name != "live.json" and name not in assets:
            return PlainTextResponse("not found; try /, /metrics, /healthz or /readyz\n", 404)
        if not may_show_page(request.headers.get("Host", "")):
            return PlainTextResponse(_FOREIGN_HOST, 403)
        return assets.get(name) or Response(live.json(), media_type="application/json")

    paths: dict[str, Callable[[Request], object]] = {
        "/metrics": metrics,
        "/healthz": healthz,
        "/readyz": readyz,
        **{f"/readyz/{name}": partial(readyz_route, name) for name in posts},
        **{f"/{name}": partial(post, name) for name in posts},
        "/openapi.json": openapi,
        "/{name:path}": page,
    }
    return Starlette(
        routes=[
            Route(
                slash + path,
                paths[path],
                methods=["GET", "POST"] if path[1:] in posts else ["GET"],
            )
            for path in paths
            for slash in ("/", "")  # a base URL that ends in a slash gives //healthz
        ],
        exception_handlers={405: lambda *_: PlainTextResponse("unsupported method\n", 501)},
    )


def _page_files() -> dict[str, Response]:
    """Read the live page's files once, and return a ready response for each path."""
    own = (files("stream_nb.consumers.live_page") / "page").iterdir()
    responses = {}
    for file in (files("stream_nb") / "style.css", *own):
        media_type = _TYPES.get(PurePath(file.name).suffix)
        if media_type:
            responses[file.name] = Response(file.read_bytes(), media_type=media_type)
    responses[""] = responses.pop("index.html")
    return responses


def _is_off(name: str) -> Response:
    return PlainTextResponse(f"POST /{name} is off; turn it on with http.{name} = true\n", 404)


def _probe(passed: bool, failure: str) -> Response:
    """Answer a probe with 200, or with 503 and the reason."""
    return PlainTextResponse("ok\n") if passed else PlainTextResponse(failure, 503)
