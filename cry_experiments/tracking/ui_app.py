"""The application of `cry ui`: MLflow's own, with a start page that opens its UI on the table of runs."""

import json
import os

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from mlflow import MlflowClient
from starlette.middleware.base import RequestResponseEndpoint
from starlette.routing import Route

from cry_experiments.evaluation.subjects import name_score
from cry_experiments.tracking.client import connect, get_or_create_experiment
from cry_experiments.tracking.history import list_experiment_ids
from cry_experiments.tracking.mlflow_internals import create_server_app
from cry_experiments.tracking.runs import TRAINING_PAGES, from_mlflow_tags, tag_name
from cry_experiments.tracking.server import START_PAGE

_VIEW_NAME = "cry"
_MAX_RUNS_TO_INSPECT = 100
# The UI falls back to its pages for language models at every link, unless the browser has stored another choice.
# At a first visit it also opens an assistant, whose panel would hide the scores.
_START_PAGE_HTML = """<!doctype html><title>MLflow</title><script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
location.replace("/#/experiments/{experiment_id}/runs?{query}");
</script>"""


def create_app() -> FastAPI:
    """Return the application. uvicorn calls this function by its name."""
    app = create_server_app()
    app.router.routes.insert(0, Route(START_PAGE, _start_page))  # before MLflow's own, which take any path
    app.middleware("http")(_skip_presigned_downloads)
    return app


async def _skip_presigned_downloads(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Answer a request for a presigned address with none, so that the UI reads the file as usual.

    Each preview asks for one, for which MLflow would log an error.
    """
    if request.url.path.endswith("/presigned-download-url") or request.query_params.get("presigned") == "true":
        return JSONResponse({})
    return await call_next(request)


def _start_page(request: Request) -> HTMLResponse:
    client = connect()
    experiment_id = _choose_experiment(client)
    view = _make_view(client, experiment_id)
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW_NAME}", json.dumps(view))
    query = f"{TRAINING_PAGES}&viewStateShareKey={_VIEW_NAME}"
    page = _START_PAGE_HTML.format(experiment_id=experiment_id, query=query)
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})


def _choose_experiment(client: MlflowClient) -> str:
    """Return the id of the experiment that MLflow's variables name, or else that of the latest run."""
    if "MLFLOW_EXPERIMENT_NAME" not in os.environ and "MLFLOW_EXPERIMENT_ID" not in os.environ:
        latest = client.search_runs(list_experiment_ids(client), max_results=1)
        if latest:
            return latest[0].info.experiment_id
    return get_or_create_experiment(client, None)


def _make_view(client: MlflowClient, experiment_id: str) -> dict[str, object]:
    """Return the columns of the table of runs, in the form in which the UI stores a shared view."""
    verdict_column = f"tags.`{tag_name('verdict')}`"
    runs = client.search_runs([experiment_id], f"{verdict_column} != ''", max_results=_MAX_RUNS_TO_INSPECT)
    tags = [from_mlflow_tags(run.data.tags) for run in runs]
    metrics = dict.fromkeys(name_score(run_tags.metric, run_tags.unit or "clip") for run_tags in tags)
    candidates = [f"test_{metric}" for metric in metrics] + [f"cv_{metric}" for metric in metrics]
    scores = [name for name in candidates if any(name in run.data.metrics for run in runs)]

    widths = {"attributes.`Run Name`": 290, verdict_column: 125}
    for name in scores or ["cv_uar"]:
        for suffix in ("", "_low", "_high"):
            widths[f"metrics.`{name}{suffix}`"] = 120
    return {"selectedColumns": list(widths), "columnOrder": list(widths), "columnWidths": widths}
