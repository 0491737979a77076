"""The MLflow UI on the local store, light and on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import mlflow

from cry_experiments.tracking.client import connect
from feature_store.errors import InputError

HOST, FIRST_PORT = "127.0.0.1", 5000
START_PAGE = "/cry"


def choose_port(asked: int | None) -> int:
    """Returns the port asked for, or else the first free one from MLflow's own, which macOS keeps for AirPlay."""
    if mlflow.get_tracking_uri().startswith("http"):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has a UI already. Open that address in a browser.")
    for port in [asked] if asked else range(FIRST_PORT, FIRST_PORT + 100):
        if not _answers(port):
            return port
    raise InputError(f"Port {port} is in use, perhaps by an open UI. Choose another with --port.")


def serve(port: int, announce: Callable[[str], None]) -> int:
    """Runs until it is interrupted, and returns the exit status. `announce` gets the address once that answers."""
    # A store that the server creates keeps artifacts behind that server, where direct runs can't write them.
    connect()
    command = [sys.executable, "-W", "ignore:::mlflow.server.fastapi_app"]  # it imports something deprecated
    command += ["-m", "uvicorn", "--factory", "cry_experiments.tracking.ui_app:create_app"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--log-level", "warning"]
    # The URI may hold a password, which a command line would show to other users.
    settings = {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # In the terminal's session it would get Ctrl-C twice, directly and from here, and end in a traceback.
    server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL, start_new_session=True)
    in_main_thread = threading.current_thread() is threading.main_thread()
    on_termination = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main_thread else None
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.1)
        if server.poll() is None:
            announce(f"http://{HOST}:{port}{START_PAGE}")
        return server.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        server.terminate()
        server.wait()
        if in_main_thread:
            signal.signal(signal.SIGTERM, on_termination)


def _answers(port: int) -> bool:
    """uvicorn listens only once its application has started."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
