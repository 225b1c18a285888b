"""/metrics, /healthz, /readyz, /predict and the live page."""

from collections.abc import Callable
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
from .predict import PredictRoute

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FOREIGN_HOST = "this worker listens on loopback: open it as localhost or 127.0.0.1\n"
_PREDICT_IS_OFF = "POST /predict is off; turn it on with http.predict = true\n"


def routes(
    monitor: Monitor,
    live: LiveView,
    may_show_page: Callable[[str], bool],
    predict: PredictRoute | None,
) -> Starlette:
    """Plain functions run in threads. The probes are coroutines, so they wait for no thread."""
    registry = CollectorRegistry()
    registry.register(Collector(monitor))
    ProcessCollector(registry=registry)
    shared_style = files("stream_nb") / "style.css"
    assets = {
        file.name: Response(file.read_bytes(), media_type=kind)
        for file in (shared_style, *(files("stream_nb.consumers.live_page") / "page").iterdir())
        if (kind := _TYPES.get(PurePath(file.name).suffix))
    }
    assets[""] = assets.pop("index.html")

    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=content_type)

    async def healthz(request: Request) -> Response:
        return _probe(monitor.health.alive, "the worker's loop has stalled\n")

    async def readyz(request: Request) -> Response:
        return _probe(monitor.health.serving, "starting, rebalancing or reconnecting\n")

    async def readyz_predict(request: Request) -> Response:
        if not predict:
            return PlainTextResponse(_PREDICT_IS_OFF, 404)
        return _probe(predict.ready, "the model is not loaded yet\n")

    async def answer(request: Request) -> Response:
        if not predict:
            return PlainTextResponse(_PREDICT_IS_OFF, 404)
        if not may_show_page(request.headers.get("Host", "")):
            return PlainTextResponse(_FOREIGN_HOST, 403)
        if request.scope["path"].endswith("/openapi.json"):
            return JSONResponse(predict.description)
        if request.method != "POST":
            return PlainTextResponse(
                "POST a JSON record; see /openapi.json\n", 405, {"Allow": "POST"}
            )
        return await predict.respond(request)

    def page(request: Request) -> Response:
        name = request.path_params["name"]
        if name != "live.json" and name not in assets:
            return PlainTextResponse("not found; try /, /metrics, /healthz or /readyz\n", 404)
        if not may_show_page(request.headers.get("Host", "")):
            return PlainTextResponse(_FOREIGN_HOST, 403)
        return assets.get(name) or Response(live.json(), media_type="application/json")

    paths = {
        "/metrics": metrics,
        "/healthz": healthz,
        "/readyz": readyz,
        "/readyz/predict": readyz_predict,
        "/predict": answer,
        "/openapi.json": answer,
        "/{name:path}": page,
    }
    return Starlette(
        routes=[
            Route(slash + path, paths[path], methods=["GET", *["POST"] * (path == "/predict")])
            for path in paths
            for slash in ("/", "")  # a base URL that ends in a slash gives //healthz
        ],
        exception_handlers={405: lambda *_: PlainTextResponse("unsupported method\n", 501)},
    )


def _probe(passed: bool, failure: str) -> Response:
    return PlainTextResponse("ok\n") if passed else PlainTextResponse(failure, 503)
