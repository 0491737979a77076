"""`cry ui`: MLflow's UI on the local store, in one light process on loopback. `ui_app` has the application."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

import mlflow

from cry_experiments.common.progress import say, warn
from cry_experiments.tracking.client import connect
from feature_store.errors import InputError

HOST = "127.0.0.1"
FIRST_PORT = 5000
START_PAGE = "/cry"


def ui(port: int | None = None) -> int:
    """Serve the MLflow UI until it is stopped, and return its exit status."""
    port = choose_port(port)
    say("Starting the MLflow UI.")
    # A store that the server creates keeps artifacts behind that server, where direct runs can't write them.
    connect()
    server = _start_server(port)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread:  # no other thread may handle signals
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # uvicorn listens only once its application has started.
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.1)
        if server.poll() is None:
            warn(f"Open http://{HOST}:{port}{START_PAGE} in a browser. Ctrl-C stops it.")
        return server.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        server.terminate()
        server.wait()
        if in_main_thread:
            signal.signal(signal.SIGTERM, previous_handler)


def choose_port(asked: int | None) -> int:
    """Return the port asked for, or else the first free one from MLflow's own, which macOS keeps for AirPlay."""
    if mlflow.get_tracking_uri().startswith("http"):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has a UI already. Open that address in a browser.")
    ports = [asked] if asked else range(FIRST_PORT, FIRST_PORT + 100)
    for port in ports:
        if not _is_listening(port):
            return port
    raise InputError(f"Port {ports[-1]} is in use, perhaps by an open UI. Choose another with --port.")


def _start_server(port: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-W", "ignore:::mlflow.server.fastapi_app"]  # it imports something deprecated
    command += ["-m", "uvicorn", "--factory", "cry_experiments.tracking.ui_app:create_app"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--log-level", "warning"]
    # The URI may hold a password, which a command line would show to other users.
    variables = {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # In the terminal's session it would get Ctrl-C twice, directly and from here, and end in a traceback.
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL, start_new_session=True)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
