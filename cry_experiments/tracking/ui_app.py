"""The application of `cry ui`: MLflow's own, with a start page that opens its UI on the table of runs."""

import json
import os
from contextlib import suppress
from string import Template

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.routing import Route

from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.subjects import name_score
from cry_experiments.reports.description import format_score
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect, get_or_create_experiment
from cry_experiments.tracking.history import PastRun, find_run, list_experiment_ids, search_runs
from cry_experiments.tracking.mlflow_internals import create_server_app
from cry_experiments.tracking.runs import TRAINING_PAGES, Run, tag_name
from cry_experiments.tracking.server import START_PAGE
from feature_store.errors import InputError

_SCORE_COLUMN = f"tags.`{tag_name('score')}`"
_COLUMN_WIDTHS = {
    "attributes.`Run Name`": 290,
    _SCORE_COLUMN: 300,
    f"tags.`{tag_name('verdict')}`": 125,
    # What runs are ranked by, as numbers that sort. The UI leaves out a column that no run has.
    **{f"metrics.`cv_{name}`": 130 for name in ("subject_uar", "subject_r2", "uar", "r2")},
}
_FUTURE_EXPERIMENTS = 20
"""A store numbers its experiments in order, so the next ones can be given their columns before they exist."""
# The UI falls back to its pages for language models at every link, unless the browser has stored another choice.
# At a first visit it also opens an assistant, whose panel would hide the scores.
# The table's columns last only if the browser has stored them too. What the user has chosen there stays.
_START_PAGE_HTML = Template("""<!doctype html><title>MLflow</title><script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
const widths = $widths;
for (const id of $experiment_ids) {
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["$${id}"]-ReactComponentState`;
  const view = JSON.parse(localStorage.getItem(key)) ?? {};
  if (view.selectedColumns?.includes($score_column)) continue;
  for (const list of ["selectedColumns", "columnOrder"]) {
    view[list] = [...new Set([...Object.keys(widths), ...(view[list] ?? [])])];
  }
  view.columnWidths = {...widths, ...view.columnWidths};
  localStorage.setItem(key, JSON.stringify(view));
}
location.replace("/#/experiments/$experiment_id/runs?$query");
</script>""")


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
    add_missing_scores(client)
    existing = list_experiment_ids(client)
    newest = max(map(int, existing))
    future = [str(newest + step) for step in range(1, _FUTURE_EXPERIMENTS + 1)]
    page = _START_PAGE_HTML.substitute(
        widths=json.dumps(_COLUMN_WIDTHS),
        score_column=json.dumps(_SCORE_COLUMN),
        experiment_ids=json.dumps(existing + future),
        experiment_id=experiment_id,
        query=TRAINING_PAGES,
    )
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})


def _choose_experiment(client: MlflowClient) -> str:
    """Return the id of the experiment that MLflow's variables name, or else that of the latest run."""
    if "MLFLOW_EXPERIMENT_NAME" not in os.environ and "MLFLOW_EXPERIMENT_ID" not in os.environ:
        latest = client.search_runs(list_experiment_ids(client), max_results=1)
        if latest:
            return latest[0].info.experiment_id
    return get_or_create_experiment(client, None)


def add_missing_scores(client: MlflowClient) -> None:
    """Fill the column of scores for the runs that have none, such as those of earlier releases."""
    for run in list(search_runs(client, None, f"{_SCORE_COLUMN} IS NULL and attributes.status = 'FINISHED'")):
        with suppress(InputError, MlflowException):  # a search's winner may be gone, or the store read-only
            score = _read_headline(find_run(run.tags.winner) if run.tags.winner else run)
            if score:
                Run(client, run.id).tag(RunTags(score=score))


def _read_headline(run: PastRun) -> str | None:
    """Return the headline among the metrics that a run logged. The last two names are an audit's."""
    score_name = name_score(run.tags.metric, run.tags.unit or "clip")
    for name in (
        f"test_{score_name}",
        f"corrected_{score_name}",
        f"cv_{score_name}",
        "uar_by_subject",
        "r2_by_subject",
    ):
        if name in run.metrics:
            ends = [run.metrics[end] for end in (f"{name}_low", f"{name}_high") if end in run.metrics]
            return format_score(name, Estimate(run.metrics[name], *ends) if len(ends) == 2 else run.metrics[name])
    return None
