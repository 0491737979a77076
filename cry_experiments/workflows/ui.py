"""`cry ui`: the MLflow UI on the local store."""

from cry_experiments.progress import warn
from cry_experiments.tracking.server import HOST, choose_port, serve


def ui(port: int | None = None) -> int:
    port = choose_port(port)
    # Without the query, MLflow opens its pages for language models.
    warn(
        f"Starting the MLflow UI; Ctrl-C stops it.\nhttp://{HOST}:{port}/#/experiments/0/runs?workflowType=machine_learning"
    )
    return serve(port)
