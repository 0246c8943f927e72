"""The HTTP server of the review app and of the API: host and origin checks, and error responses."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ropml.cohort.decisions import DecisionConflictError
from ropml.errors import InputError
from ropml.web.grading import StaleModelError

LOOPBACK_ADDRESS = "127.0.0.1"
LOOPBACK_HOSTS = (LOOPBACK_ADDRESS, "localhost", "::1")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # keeps photographs and names out of the browser's disk cache
    "X-Content-Type-Options": "nosniff",
}
DRAIN_TIMEOUT = 5  # seconds


@dataclass
class OriginMiddleware:
    """Refuses other hosts and origins, and adds `SECURITY_HEADERS` to every response."""

    app: ASGIApp
    host_names: Sequence[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        reason = _find_refusal_reason(Request(scope), self.host_names)
        app = JSONResponse({"detail": reason}, 403) if reason else self.app
        await app(scope, receive, send_with_headers)


@dataclass
class DrainMiddleware:
    """Discards the unread body of a refused request, after the response has been sent.

    Closing a socket with unread data resets it, so a client that is still sending would get a
    connection error instead of the response.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more_body, is_refused = True, False

        async def receive_message() -> Message:
            nonlocal has_more_body
            message = await receive()
            has_more_body = message.get("more_body", False)
            return message

        async def send_message(message: Message) -> None:
            nonlocal is_refused
            if message["type"] == "http.response.start":
                is_refused = message["status"] >= 400
            elif is_refused and has_more_body and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(DRAIN_TIMEOUT):
                        while has_more_body:
                            await receive_message()
                message = {"type": "http.response.body"}
            await send(message)

        await self.app(scope, receive_message, send_message)


def create_local_app(host_names: Sequence[str] = (), **options: Any) -> FastAPI:
    """Return an app without routes that refuses other hosts and origins, and reports errors.

    Args:
        host_names: Accepted in `Host`, besides `LOOPBACK_HOSTS` and the server's own address.
        **options: Arguments of `FastAPI`.
    """
    # The generated documentation pages would load scripts from a CDN.
    app = FastAPI(docs_url=None, redoc_url=None, **options)
    app.add_middleware(OriginMiddleware, [name.lower().strip("[]") for name in host_names])
    app.add_middleware(DrainMiddleware)

    @app.exception_handler(ClientDisconnect)
    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def report_error(request: Request, error: Exception) -> Response:
        status = 409 if isinstance(error, DecisionConflictError | StaleModelError) else 400
        return JSONResponse({"detail": str(error)}, status)

    return app


def open_listener(port: int, host: str = LOOPBACK_ADDRESS) -> socket.socket:
    """Listen on `host` at `port`, or at a free port if it is 0."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Port {port} of {host} is in use or not permitted. Choose another --port."
            if host in LOOPBACK_HOSTS
            else f"Cannot listen on --host {host} at --port {port}: {error.strerror}."
        ) from error
    # Accepted sockets inherit it. Otherwise a body waits 40 ms for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    """Return a server for `app` that logs no requests, since their addresses contain file names."""
    config = uvicorn.Config(
        app, log_level="warning", ws="none", lifespan="off", timeout_graceful_shutdown=2
    )
    return uvicorn.Server(config)


def _find_refusal_reason(request: Request, host_names: Sequence[str]) -> str | None:
    """Any port is accepted in `Host`, since an SSH tunnel may use another than the server's."""
    host = request.headers.get("host", "")
    try:
        host_name = urlsplit(f"//{host}").hostname
    except ValueError:
        host_name = None
    accepted_names = dict.fromkeys([*LOOPBACK_HOSTS, request.scope["server"][0], *host_names])
    if host_name not in accepted_names:
        return f"Host must be one of {', '.join(accepted_names)}, received {host!r}."
    if (origin := request.headers.get("origin", f"http://{host}")) != f"http://{host}":
        return f"Origin must be http://{host}, received {origin!r}."
    # A browser sends no Origin when another site embeds an image.
    if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return "Requests from other sites are refused. Enter the address in the address bar."
    return None
