"""The routes of `khop serve`."""

import asyncio
import errno
import gc
import logging
import queue
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import msgspec
import prometheus_client as prometheus
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from khop._base.records import decode
from khop._importer import frames_of
from khop._serving import guard, protocol
from khop._serving.guard import RefusedError
from khop._serving.nodes import NodeAnswers
from khop._serving.predictor import Predictor, scheduler_of, submit
from khop._training import Predictions
from khop._version import __version__

MOST_BODY_BYTES = 8 << 20
_MOST_CHANGES = 64  # appends and reloads that wait
_DRAIN_SECONDS = 60
_LATENCIES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_log = logging.getLogger("khop.serve")

Handler = Callable[[Request], Awaitable[object]]


class _Asked(msgspec.Struct, forbid_unknown_fields=True):
    ids: Any = None
    pairs: Any = None
    relation: Any = None
    time: Any = None
    top_k: Any = None


class _Rows(msgspec.Struct, forbid_unknown_fields=True):
    nodes: Any = []
    edges: Any = []


def _json(value: object, status: int = 200) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _refusal(error: BaseException, status: int) -> Response:
    cause = (str(error) or type(error).__name__).encode(errors="backslashreplace").decode()
    return _json({"error": cause}, status)


def _status_of(error: Exception) -> int:
    if isinstance(error, RefusedError):
        return error.status
    if isinstance(error, queue.Full | BlockingIOError):
        return 503
    if isinstance(error, ValueError | TypeError | IndexError | ClientDisconnect):
        return 400
    _log.error("a request failed", exc_info=error)
    return 507 if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else 500


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= MOST_BODY_BYTES:
        async for piece in request.stream():
            body += piece
            if len(body) > MOST_BODY_BYTES:
                break
    if max(declared, len(body)) > MOST_BODY_BYTES:
        raise RefusedError(413, f"the body is over the limit of {MOST_BODY_BYTES:,} bytes")
    return bytes(body)


class Service:
    """`name` is the model's in the Open Inference Protocol, beside "khop"."""

    def __init__(self, predictor: Predictor, name: str, writable: bool, token: str | None) -> None:
        self._predictor, self._name, self._writable, self._token = predictor, name, writable, token
        self._writer, self._changes = ThreadPoolExecutor(1, "khop-appends"), 0
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "khop_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "khop_request_seconds",
            "Time to answer",
            ["route"],
            registry=registry,
            buckets=_LATENCIES,
        )
        scheduler, gauge = scheduler_of(predictor), partial(prometheus.Gauge, registry=registry)
        scheduler.on_batch = prometheus.Summary(
            "khop_batch_requests", "Requests in a batch", registry=registry
        ).observe
        gauge("khop_waiting_requests", "Requests in the queue").set_function(
            lambda: scheduler.waiting
        )
        gauge("khop_kept_bytes", "Memory of the kept hidden rows").set_function(self._kept_bytes)
        prometheus.ProcessCollector(registry=registry)

    def _kept_bytes(self) -> float:
        answers = scheduler_of(self._predictor).answers
        return answers.kept.bytes if isinstance(answers, NodeAnswers) and answers.kept else 0

    def app(self) -> ASGIApp:
        routes: list[tuple[str, str, Handler]] = [
            ("POST", "/predict", self._predict),
            ("POST", "/append", self._append),
            ("GET", "/metrics", self._metrics),
            ("GET", "/v2", self._about_server),
            *(("GET", path, self._is_ready) for path in guard.PROBES),
            ("POST", "/v2/repository/index", self._models),
            ("POST", "/v2/repository/models/{model}/load", self._load),
        ]
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/1"):
            routes += [("GET", model, self._about_model), ("GET", f"{model}/ready", self._is_ready)]
            routes += [("POST", f"{model}/infer", self._infer)]

        def unknown(_: Request, error: Any) -> Response:
            return _json({"error": error.detail}, error.status_code)

        made = [
            Route(path, self._endpoint(path, own), methods=[verb]) for verb, path, own in routes
        ]
        routed = Starlette(routes=made, exception_handlers={HTTPException: unknown})
        predict = self._endpoint("/predict", self._predict)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            """Predictions skip Starlette's layers, which weigh on so short a request."""
            if scope["path"] == "/predict" and scope.get("method") == "POST":
                response = await predict(Request(scope, receive))
                await response(scope, receive, send)
            else:
                await routed(scope, receive, send)

        return app

    async def _answer(self, asked: Sequence[object]) -> Predictions:
        future, done = submit(self._predictor, *asked), asyncio.Event()
        future.add_done_callback(lambda _: done.set())  # which this loop's own thread calls
        await done.wait()
        return future.result()

    def _endpoint(self, route: str, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        seconds, counter = self._seconds.labels(route), cache(partial(self._requests.labels, route))

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                guard.check(request.method, route, request.headers, self._token)
                if request.path_params.get("model", "khop") not in ("khop", self._name):
                    raise RefusedError(404, f"the only model is {self._name!r}, also called 'khop'")
                result = await handler(request)
                response = result if isinstance(result, Response) else _json(result)
            except Exception as error:
                response = _refusal(error, _status_of(error))
            counter(response.status_code).inc()
            seconds.observe(time.perf_counter() - start)
            return response

        return endpoint

    async def _predict(self, request: Request) -> object:
        asked = msgspec.structs.astuple(decode(await _body(request), _Asked, "the body"))
        columns = await self._answer(asked)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}

    async def _infer(self, request: Request) -> object:
        length = request.headers.get("inference-header-content-length")
        given, asked = protocol.read_request(await _body(request), length)
        columns = await self._answer(asked)
        return protocol.reply(given, request.path_params["model"], columns)

    async def _change(self, function: Callable[[], object]) -> object:
        if self._changes >= _MOST_CHANGES:
            raise queue.Full(f"{self._changes} appends are waiting already; try again")
        self._changes += 1
        try:
            return await asyncio.wrap_future(self._writer.submit(function))
        finally:
            self._changes -= 1

    async def _append(self, request: Request) -> object:
        if not self._writable:
            raise RefusedError(403, "the server is read-only")
        body = await _body(request)

        def append() -> object:
            rows = decode(body, _Rows, "the body")
            nodes, edges = frames_of(rows.nodes, "nodes"), frames_of(rows.edges, "edges")
            if not (nodes or edges):
                raise ValueError("there is nothing to append; give rows as nodes or edges")
            self._predictor.append(edges, nodes=nodes)
            return {"nodes": len(rows.nodes), "edges": len(rows.edges)}

        return await self._change(append)

    async def _load(self, request: Request) -> object:
        if decode(await _body(request) or b"{}", dict[str, Any], "the body").get("parameters"):
            raise ValueError("load takes no parameters: it reads the run's own folder again")
        await self._change(self._predictor.reload)
        return {}

    def reload_soon(self) -> None:
        def reload() -> None:
            try:
                self._predictor.reload()
                _log.info("Loaded the run again")
            except Exception as error:
                _log.warning(f"warning: the earlier run goes on answering, since {error}")

        self._writer.submit(reload)

    async def _metrics(self, _: Request) -> object:
        return Response(
            prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    async def _is_ready(self, _: Request) -> object:
        return {}

    async def _about_server(self, _: Request) -> object:
        return {"name": "khop", "version": __version__, "extensions": ["model_repository"]}

    async def _about_model(self, request: Request) -> object:
        inputs = [
            {"name": n, "datatype": kind, "shape": [-1]} for n, kind in protocol.INPUTS.items()
        ]
        return {
            "name": request.path_params["model"],
            "versions": ["1"],
            "platform": "khop",
            "inputs": inputs,
            "outputs": [],
        }

    async def _models(self, _: Request) -> object:
        return [{"name": self._name, "version": "1", "state": "READY"}]

    def run(self, listener: socket.socket) -> None:
        """Until SIGTERM or SIGINT, after which it answers the requests that have begun."""
        config = uvicorn.Config(
            self.app(), log_level="warning", access_log=False, lifespan="off", proxy_headers=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )  # fmt: skip
        server = uvicorn.Server(config)

        async def serve() -> None:
            with scheduler_of(self._predictor).driven_by(asyncio.get_running_loop()):
                await server.serve([listener])

        def stop(*_: object) -> None:  # uvicorn raises the signal again once it has drained
            server.should_exit = True

        handlers = {
            signal.SIGTERM: stop,
            signal.SIGINT: stop,
            signal.SIGHUP: lambda *_: self.reload_soon(),
        }
        earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            host, port = listener.getsockname()[:2]
            _log.info(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
            gc.freeze()  # or each full collection stalls requests to look through all of torch
            asyncio.run(serve())
        finally:
            self._writer.shutdown()
            for number, handler in earlier.items():
                signal.signal(number, handler)
