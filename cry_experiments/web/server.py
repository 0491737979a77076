"""The server of `cry app`: where it listens, what it answers, and who may ask."""

import base64
import errno
import ipaddress
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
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
from cry_experiments.web.playback import AudioResponse, RunErrors
from cry_experiments.web.uploads import PageModel
from feature_store.audio import MAX_SECONDS
from feature_store.errors import InputError

MAX_UPLOAD_BYTES = 500 * 10**6
_USER = "cry"
_PASSWORD_VARIABLE = "CRY_APP_PASSWORD"
_LOOPBACK = "127.0.0.1"
_FIRST_PORT = 8000
_SECONDS_TO_SHUT_DOWN = 3
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PAGE_FOLDER = Path(__file__).with_name("page")
# Windows takes media types from its registry, where a script is often plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# A page of another site can send neither of these without the server's consent, which it never gives.
_POSTED_TYPES = ("application/octet-stream", "application/json")
_TABLE_ROWS = TypeAdapter(list[dict[str, str | float | None]])


@dataclass
class Site:
    """What the page shows: a model that answers uploads, a run's errors, or both."""

    model: PageModel | None = None
    errors: RunErrors | None = None
    notice: str | None = None
    """Why there is no model."""
    refresh: Callable[["Site"], None] | None = None
    """A function that is called whenever the page asks what is served, every few seconds. It may change the model."""
    page: str = "index.html"
    routes: Sequence[Route] = ()
    """What another page than the model's asks for."""


def bind_socket(host: str | None, port: int | None) -> socket.socket:
    """Listen on the port asked for, or else on the first free one. Any address but loopback needs the password."""
    host = host or _LOOPBACK
    try:
        host = socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host is {host}, which has no IPv4 address. Give one, or 0.0.0.0 for all.") from error
    if not ipaddress.ip_address(host).is_loopback and not os.environ.get(_PASSWORD_VARIABLE):
        raise InputError(
            f"--host {host} opens the page to other machines, so it needs a login. Set {_PASSWORD_VARIABLE}."
        )

    ports = [port] if port else range(_FIRST_PORT, _FIRST_PORT + 100)
    for number in ports:
        try:
            return socket.create_server((host, number))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Can't listen on {host}:{number}: {error.strerror}. See --host and --port."
                ) from error
    raise InputError(f"Port {ports[-1]} is in use, perhaps by an open page. Choose another with --port.")


def serve(site: Site, listening: socket.socket) -> None:
    """Serve the page on a socket from `bind_socket`, until the user interrupts."""
    host, port = listening.getsockname()
    password = os.environ.get(_PASSWORD_VARIABLE)
    settings = uvicorn.Config(
        create_app(site, password, host),
        headers=list(_RESPONSE_HEADERS.items()),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_SHUT_DOWN,
    )
    server = uvicorn.Server(settings)
    ended = threading.Event()

    def run() -> None:
        try:
            server.run([listening])
        finally:
            ended.set()

    login = f" Log in as {_USER}, with {_PASSWORD_VARIABLE}." if password else ""
    shown_host = _LOOPBACK if ipaddress.ip_address(host).is_unspecified else host
    progress_was_shown = bool(logging.getLogger("cry_experiments").handlers)
    show_progress(False)  # or each upload would leave its bars in the terminal
    threading.Thread(target=run, daemon=True).start()  # a notebook's own thread has an event loop already
    with suppress(KeyboardInterrupt):
        warn(f"The page is up; Ctrl-C stops it.{login}\nhttp://{shown_host}:{port}")
        while not ended.wait(1):  # Windows delivers Ctrl-C only between waits
            pass
    server.should_exit = True
    ended.wait()
    show_progress(progress_was_shown)


def create_app(site: Site, password: str | None, host: str) -> ASGIApp:
    """Return the page's application.

    Without a password, it answers only under the names of loopback, which no other site can take.
    """
    routes = [Route(f"/{path.name}", partial(_send_file, path)) for path in _PAGE_FOLDER.iterdir()]
    routes += [
        Route("/", partial(_send_file, _PAGE_FOLDER / site.page)),
        *site.routes,
        Route("/about", partial(_describe_site, site)),
        Route("/answer", partial(_answer_upload, site), methods=["POST"]),
        Route("/table", _convert_to_csv, methods=["POST"]),
        Route("/errors/{number:int}", partial(_send_error_audio, site)),
    ]
    app = Starlette(routes=routes, max_body_size=MAX_UPLOAD_BYTES)

    async def guarded_app(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _find_refusal(scope, password)
        if refusal:
            await refusal(scope, receive, send)
        else:
            await app(scope, receive, send)

    allowed_hosts = None if password else ["localhost", _LOOPBACK, host]
    return TrustedHostMiddleware(guarded_app, allowed_hosts)


def _find_refusal(scope: Scope, password: str | None) -> Response | None:
    """Return the response to a request that lacks the login or comes from another site, and None for any other."""
    headers = Headers(scope=scope)
    if password:
        login = b"Basic " + base64.b64encode(f"{_USER}:{password}".encode())
        if not secrets.compare_digest(headers.get("authorization", "").encode(), login):
            challenge = {"WWW-Authenticate": 'Basic realm="cry app", charset="UTF-8"'}
            return PlainTextResponse("This page needs a login.", 401, challenge)

    is_from_another_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_unsafe_post = scope["method"] == "POST" and headers.get("content-type") not in _POSTED_TYPES
    if (is_from_another_site and scope["path"] != "/") or is_unsafe_post:
        return PlainTextResponse("Only the page itself may ask for this.", 403)
    return None


def _send_file(path: Path, request: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix))


def _describe_site(site: Site, request: Request) -> Response:
    if site.refresh:
        site.refresh(site)
    return JSONResponse(
        {
            "model": site.model.description if site.model else None,
            "run": site.errors.description if site.errors else None,
            "notice": site.notice,
            "max_bytes": MAX_UPLOAD_BYTES,
            "max_seconds": site.model.max_seconds if site.model else MAX_SECONDS,
        }
    )


async def _answer_upload(site: Site, request: Request) -> Response:
    model = site.model  # the site may change its model during the upload
    if model is None:
        return PlainTextResponse(site.notice, 503)
    with scratch_folder(shared=False) as folder:
        upload = folder / "upload"
        try:
            with upload.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
            return await run_in_threadpool(lambda: _as_response(model.answer(upload)))
        except ClientDisconnect:
            return Response(status_code=400)
        except InputError as error:
            return PlainTextResponse(str(error), 422)


def _send_error_audio(site: Site, request: Request) -> Response:
    if site.errors is None:
        return Response(status_code=404)
    return _as_response(site.errors.read_audio(request.path_params["number"]))


async def _convert_to_csv(request: Request) -> Response:
    try:
        rows = _TABLE_ROWS.validate_json(await request.body())
    except ValidationError:
        return PlainTextResponse("Send a list of rows.", 400)
    # Without the byte order mark, Excel garbles every name that isn't ASCII.
    return Response(format_csv(pd.DataFrame(rows)).encode("utf-8-sig"), media_type="text/csv")


def _as_response(audio: AudioResponse) -> Response:
    body, media_type = audio.as_form()
    return Response(body, media_type=media_type)
