"""The page's addresses, and who may ask for them."""

import base64
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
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
from cry_experiments.common.text import format_csv
from cry_experiments.web.run_errors import RunErrors
from cry_experiments.web.sound import Heard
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


def application(site: Site, password: str | None, host: str) -> ASGIApp:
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


def _form(heard: Heard) -> Response:
    body, media_type = heard.as_form()
    return Response(body, media_type=media_type)
