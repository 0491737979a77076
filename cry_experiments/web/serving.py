"""Runs the page's server until it is interrupted."""

import errno
import ipaddress
import logging
import os
import socket
import threading
from contextlib import suppress

import uvicorn

from cry_experiments.common.progress import show_progress, warn
from cry_experiments.web.server import HEADERS, USER, Site, application
from feature_store.errors import InputError

PASSWORD = "CRY_APP_PASSWORD"
_LOOPBACK, _FIRST_PORT = "127.0.0.1", 8000
_SECONDS_TO_FINISH = 3


def bound_socket(host: str | None, port: int | None) -> socket.socket:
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
        application(site, password, host),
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
