"""The server's paths, who may use them, and what is counted."""

import asyncio
import base64
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import prometheus_client as prometheus
from anyio import move_on_after
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from datamodules.errors import UsageError
from zoo.serving import HOST, TOKEN
from zoo.serving.openapi import document
from zoo.serving.service import PREDICT, TOP_K, Service

# They take turns on one core. A few let small requests pass a large one.
_WORKERS = 4
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


def make_app(service: Service, token: str, max_bytes: int) -> ASGIApp:
    app = FastAPI(title="zoo", redoc_url=None)
    # The same threads throughout, since the allocators keep memory for each.
    workers, loader = ThreadPoolExecutor(_WORKERS), ThreadPoolExecutor(1)
    app.openapi = lambda: document(app, service.current, max_bytes, bool(token))  # type: ignore[method-assign]
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    counts = prometheus.Counter("zoo_requests", "Requests", ["path", "status"], registry=registry)
    seconds = prometheus.Histogram(
        "zoo_request_seconds", "Time to answer", ["path"], registry=registry, buckets=_SECONDS
    )
    failed = prometheus.Gauge("zoo_reload_failed", "1 if the latest did", registry=registry)
    failed.set_function(lambda: service.failure is not None)

    async def admit(scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (_refusal(Request(scope), token) or app)(scope, receive, noting)
        finally:
            # Any other name would let strangers add series without end.
            path = scope["path"] if scope["path"] in paths else "other"
            counts.labels(path, status).inc()
            seconds.labels(path).observe(time.perf_counter() - start)

    def respond(path: str, body: bytes) -> Response:
        try:
            request = from_json(body)
        except ValueError as error:
            return _json(400, detail=f"The body is not JSON: {error}.")
        if not isinstance(request, dict):
            return _json(400, detail='The body must be a JSON object, such as {"ids": ["a"]}.')
        try:
            return _json(predictions=service.current.answer(path, request))
        except UsageError as error:
            return _json(422, detail=str(error))

    @app.post(PREDICT, summary="The rows that `zoo predict` writes")
    @app.post(TOP_K, summary="The best new links of each id")
    async def predict(request: Request) -> Response:
        body = await _body(request, max_bytes)
        return await asyncio.wrap_future(workers.submit(respond, request.scope["path"], body))

    @app.get("/health", summary="The run, and the date of its data")
    async def health(request: Request) -> Response:
        facts = service.current.facts | {"reload_error": service.failure}
        return _json(**{"status": "ok"} | (facts if _has_token(request, token) else {}))

    @app.post("/reload", summary="Read the run and its data again")
    async def reload(request: Request) -> Response:
        if (await _body(request, max_bytes)).strip() not in (b"", b"{}") or request.query_params:
            return _json(422, detail="A reload takes nothing. It reads the server's --ckpt_path.")
        try:
            await asyncio.wrap_future(loader.submit(service.reload))
        except UsageError as error:
            return _json(409, detail=str(error))
        return await health(request)

    @app.get("/metrics", summary="Counts and latencies, for Prometheus", response_class=Response)
    async def metrics() -> Response:
        text = prometheus.generate_latest(registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    paths = {getattr(route, "path", "") for route in app.routes}
    return admit


def _json(code: int = 200, /, **content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), code, media_type="application/json")


async def _body(request: Request, most: int) -> bytes:
    stated = int(request.headers.get("content-length", 0))
    body, chunks = bytearray(), request.stream()
    with suppress(ClientDisconnect):
        while max(stated, len(body)) <= most:
            if not (chunk := await anext(chunks, b"")):
                return bytes(body)
            body += chunk
        # Most clients read no answer until they have sent all.
        with move_on_after(0.5):
            async for _ in chunks:
                pass
        raise HTTPException(413, f"The body has over {most:,} bytes, which is `max_bytes`.")
    raise HTTPException(400, "The body was cut short.")


def _refusal(request: Request, token: str) -> Response | None:
    """Any page in a browser can send requests to this machine, even under the page's own name."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        return _json(403, detail="The server takes no requests from other sites' pages.")
    if not token and host.partition(":")[0].lower() not in (HOST, "localhost", ""):
        return _json(403, detail=f"To be reached by another name, the server needs {TOKEN}.")
    if _has_token(request, token) or request.scope["path"] == "/health":
        return None
    refusal = _json(401, detail="Send the server's token as `Authorization: Bearer TOKEN`.")
    refusal.headers["WWW-Authenticate"] = 'Basic realm="zoo"'
    return refusal


def _has_token(request: Request, token: str) -> bool:
    """A browser asks its user for it, and sends it as a password."""
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    given = text.strip().encode("latin-1")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(given).partition(b":")[2]
    return not token or secrets.compare_digest(given, token.encode())
