"""The page's addresses, and who may ask for them."""

import base64
import errno
import ipaddress
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import uvicorn
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cry_experiments.common.paths import scratch_folder
from cry_experiments.common.progress import show_progress, warn
from cry_experiments.common.text import format_csv
from cry_experiments.web.run_errors import RunErrors
from cry_experiments.web.sound import AudioResponse
from cry_experiments.web.uploads import PageModel
from feature_store.audio import MAX_SECONDS
from feature_store.errors import InputError

MAX_UPLOAD_BYTES = 500 * 10**6
USER = "cry"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
"""For every response."""
_PAGE = Path(__file__).with_name("page")
# Windows takes media types from its registry, where a script is often plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# A page of another site can send neither of these without the server's consent, which it never gives.
_POSTED_TYPES = ("application/octet-stream", "application/json")
_ROWS = TypeAdapter(list[dict[str, str | float | None]])


@dataclass
class Site:
    model: PageModel | None = None
    errors: RunErrors | None = None
    notice: str | None = None
    """Why there is no model."""
    refresh: Callable[["Site"], None] | None = None
    """Is called whenever the page is opened, and may change the model."""


def create_app(site: Site, password: str | None, host: str) -> ASGIApp:
    """Without a password, it answers only under the names of loopback, which no other site can take."""
    files = {f"/{path.name}": path for path in _PAGE.iterdir()} | {"/": _PAGE / "index.html"}
    routes = [Route(address, partial(_file, path)) for address, path in files.items()]
    routes += [
        Route("/about", partial(_about, site)),
        Route("/answer", partial(_answer, site), methods=["POST"]),
        Route("/table", _table, methods=["POST"]),
        Route("/errors/{number:int}", partial(_error, site)),
    ]
    guarded = partial(_guarded, Starlette(routes=routes, max_body_size=MAX_UPLOAD_BYTES), password)
    return TrustedHostMiddleware(guarded, None if password else ["localhost", "127.0.0.1", host])


async def _guarded(inner: ASGIApp, password: str | None, scope: Scope, receive: Receive, send: Send) -> None:
    headers = Headers(scope=scope)
    login = b"Basic " + base64.b64encode(f"{USER}:{password}".encode())
    if password and not secrets.compare_digest(headers.get("authorization", "").encode(), login):
        challenge = {"WWW-Authenticate": 'Basic realm="cry app", charset="UTF-8"'}
        inner = PlainTextResponse("This page needs a login.", 401, challenge)
    elif (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and scope["path"] != "/") or (
        scope["method"] == "POST" and headers.get("content-type") not in _POSTED_TYPES
    ):
        inner = PlainTextResponse("Only the page itself may ask for this.", 403)
    await inner(scope, receive, send)


def _file(path: Path, request: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix))


def _about(site: Site, request: Request) -> Response:
    if site.refresh:
        site.refresh(site)
    return JSONResponse(
        {
            "model": site.model and site.model.description,
            "run": site.errors and site.errors.description,
            "notice": site.notice,
            "max_bytes": MAX_UPLOAD_BYTES,
            "max_seconds": MAX_SECONDS,
        }
    )


async def _answer(site: Site, request: Request) -> Response:
    if (model := site.model) is None:
        return PlainTextResponse(site.notice, 503)
    with scratch_folder(shared=False) as folder:
        try:
            with (upload := folder / "upload").open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
            return await run_in_threadpool(lambda: _form(model.answer(upload)))
        except ClientDisconnect:
            return Response(status_code=400)
        except InputError as error:
            return PlainTextResponse(str(error), 422)


def _error(site: Site, request: Request) -> Response:
    return _form(site.errors.read_audio(request.path_params["number"])) if site.errors else Response(status_code=404)


async def _table(request: Request) -> Response:
    try:
        rows = _ROWS.validate_json(await request.body())
    except ValidationError:
        return PlainTextResponse("Send a list of rows.", 400)
    # Without the byte order mark, Excel garbles every name that isn't ASCII.
    return Response(format_csv(pd.DataFrame(rows)).encode("utf-8-sig"), media_type="text/csv")


def _form(heard: AudioResponse) -> Response:
    body, media_type = heard.as_form()
    return Response(body, media_type=media_type)


PASSWORD = "CRY_APP_PASSWORD"
_LOOPBACK, _FIRST_PORT = "127.0.0.1", 8000
_SECONDS_TO_FINISH = 3


def bind_socket(host: str | None, port: int | None) -> socket.socket:
    """Takes the port asked for, or else the first free one. Any address but loopback needs the password."""
    host = host or _LOOPBACK
    try:
        host = socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host is {host}, which has no IPv4 address. Give one, or 0.0.0.0 for all.") from error
    if not (ipaddress.ip_address(host).is_loopback or os.environ.get(PASSWORD)):
        raise InputError(f"--host {host} opens the page to other machines, so it needs a login. Set {PASSWORD}.")
    for number in [port] if port else range(_FIRST_PORT, _FIRST_PORT + 100):
        try:
            return socket.create_server((host, number))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Can't listen on {host}:{number}: {error.strerror}. See --host and --port."
                ) from error
    raise InputError(f"Port {number} is in use, perhaps by an open page. Choose another with --port.")


def serve(site: Site, listening: socket.socket) -> None:
    (host, port), password = listening.getsockname(), os.environ.get(PASSWORD)
    settings = uvicorn.Config(
        create_app(site, password, host),
        headers=list(HEADERS.items()),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server, ended = uvicorn.Server(settings), threading.Event()

    def run() -> None:
        try:
            server.run([listening])
        finally:
            ended.set()

    login = f" Log in as {USER}, with {PASSWORD}." if password else ""
    address = f"http://{_LOOPBACK if ipaddress.ip_address(host).is_unspecified else host}:{port}"
    shown = bool(logging.getLogger("cry_experiments").handlers)
    show_progress(False)  # or each upload would leave its bars in the terminal
    threading.Thread(target=run, daemon=True).start()  # a notebook's own thread has an event loop already
    with suppress(KeyboardInterrupt):
        warn(f"The page is up; Ctrl-C stops it.{login}\n{address}")
        while not ended.wait(1):  # Windows delivers Ctrl-C only between waits
            pass
    server.should_exit = True
    ended.wait()
    show_progress(shown)
