"""The MLflow UI on the local store, light and on loopback."""

import os
import socket
import subprocess
import sys

import mlflow

from cry_experiments.tracking.client import connect
from feature_store.errors import InputError

HOST, FIRST_PORT = "127.0.0.1", 5000


def choose_port(asked: int | None) -> int:
    """Returns the port asked for, or else the first free one from MLflow's own, which macOS keeps for AirPlay."""
    if mlflow.get_tracking_uri().startswith("http"):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has a UI already. Open that address in a browser.")
    for port in [asked] if asked else range(FIRST_PORT, FIRST_PORT + 100):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) != 0:
                return port
    raise InputError(f"Port {port} is in use, perhaps by an open UI. Choose another with --port.")


def serve(port: int) -> int:
    """Runs until it is interrupted, and returns the exit status."""
    # A store that the server creates keeps artifacts behind that server, where direct runs can't write them.
    connect()
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    # The URI may hold a password, which a command line would show to other users.
    settings = {"MLFLOW_BACKEND_STORE_URI": mlflow.get_tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # In the terminal's session it would get Ctrl-C twice, directly and from MLflow, and end in a traceback.
    server = subprocess.Popen(
        [*command, "--no-serve-artifacts"], env=os.environ | settings, stdout=subprocess.DEVNULL, start_new_session=True
    )
    try:
        return server.wait()
    except KeyboardInterrupt:
        server.terminate()
        server.wait()
        return 0
