"""MLflow's own server, with a start page that opens its UI on the runs."""

import json
import os

import mlflow
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from mlflow import MlflowClient
from mlflow.server.fastapi_app import create_fastapi_app
from mlflow.server.handlers import initialize_backend_stores
from starlette.middleware.base import RequestResponseEndpoint
from starlette.routing import Route

from cry_experiments.tracking.client import connect, get_or_create_experiment
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.runs import FOR_TRAINING
from cry_experiments.tracking.server import START_PAGE

_VIEW = "cry"
_RUNS_LOOKED_AT = 100
# The UI falls back to its pages for language models at every link, unless the browser has stored another choice.
# At a first visit it also opens an assistant, whose panel would hide the scores.
_START_PAGE = """<!doctype html><title>MLflow</title><script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
location.replace("/#/experiments/{experiment}/runs?{query}");
</script>"""


def create_app() -> FastAPI:
    initialize_backend_stores(mlflow.get_tracking_uri(), mlflow.get_registry_uri(), "./mlruns")
    app = create_fastapi_app()
    app.router.routes.insert(0, Route(START_PAGE, _start_page))  # before MLflow's own, which take any path
    app.middleware("http")(_without_presigned_downloads)
    return app


async def _without_presigned_downloads(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Each preview asks for one, for which MLflow logs an error. Given no address, the UI reads the file as usual."""
    asks = request.url.path.endswith("/presigned-download-url") or request.query_params.get("presigned") == "true"
    return JSONResponse({}) if asks else await call_next(request)


def _start_page(_: object) -> HTMLResponse:
    client = connect()
    experiment = _experiment_to_open(client)
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", json.dumps(_view(client, experiment)))
    page = _START_PAGE.format(experiment=experiment, query=f"{FOR_TRAINING}&viewStateShareKey={_VIEW}")
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})


def _experiment_to_open(client: MlflowClient) -> str:
    """Gives the one that MLflow's variables name, or else that of the latest run."""
    if not os.environ.keys() & {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"}:
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        for latest in client.search_runs(experiments, max_results=1):
            return latest.info.experiment_id
    return get_or_create_experiment(client, None)


def _view(client: MlflowClient, experiment: str) -> dict[str, object]:
    """Gives the columns of the table of runs, in the form in which the UI stores a shared view."""
    scored = client.search_runs([experiment], "tags.`cry.verdict` != ''", max_results=_RUNS_LOOKED_AT)
    names = [f"{part}_{PastRun.of(client, run).tags.metric}" for part in ("test", "cv") for run in scored]
    logged = {name for run in scored for name in run.data.metrics}
    scores = [name for name in dict.fromkeys(names) if name in logged] or ["cv_uar"]
    widths = {"attributes.`Run Name`": 290, "tags.`cry.verdict`": 125}
    widths |= {f"metrics.`{name}{end}`": 120 for name in scores for end in ("", "_low", "_high")}
    return {"selectedColumns": list(widths), "columnOrder": list(widths), "columnWidths": widths}
