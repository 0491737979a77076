"""`cry ui`: the MLflow UI on the local store."""

from cry_experiments.terminal import say
from cry_experiments.tracking.server import HOST, check_servable, serve


def ui(port: int = 5000) -> int:
    check_servable(port)
    say(f"Starting the MLflow UI at http://{HOST}:{port}/#/experiments/0/runs (Ctrl-C stops it).")
    return serve(port)
