"""`cry ui`: the MLflow UI on the local store."""

from cry_experiments.common.progress import say, warn
from cry_experiments.tracking.server import choose_port, serve


def ui(port: int | None = None) -> int:
    """Serve the MLflow UI until it is stopped, and return its exit status."""
    port = choose_port(port)
    say("Starting the MLflow UI.")
    return serve(port, lambda address: warn(f"Open {address} in a browser. Ctrl-C stops it."))
