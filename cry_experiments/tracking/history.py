"""Finding earlier runs, and reading their records."""

import io
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
from mlflow import MlflowClient, entities
from mlflow.exceptions import MlflowException

from cry_experiments.common.progress import warn
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config, resolve_config
from cry_experiments.reports.run_record import RunRecord, RunTags, Tuning
from cry_experiments.tracking.client import connect, has_store, require_store, resolve_experiment_name
from cry_experiments.tracking.mlflow_internals import download
from cry_experiments.tracking.runs import DESCRIPTION_TAG, as_query, format_run_page, from_mlflow_tags
from feature_store.errors import InputError

_START_OF_AN_ID = re.compile("[0-9a-f]{4,31}")


@dataclass(frozen=True)
class PastRun(RunRecord):
    """The record of a run in MLflow. Its files are fetched when they are needed."""

    client: MlflowClient
    experiment_id: str
    artifact_uri: str
    description: str

    @classmethod
    def of(cls, client: MlflowClient, run: entities.Run) -> Self:
        """Return the record of a run that MLflow's client has fetched."""
        return cls(
            id=run.info.run_id,
            name=run.info.run_name,
            started=run.info.start_time,
            status=run.info.status if run.info.lifecycle_stage == "active" else "DELETED",
            tags=from_mlflow_tags(run.data.tags),
            params=run.data.params,
            metrics=run.data.metrics,
            client=client,
            experiment_id=run.info.experiment_id,
            artifact_uri=run.info.artifact_uri,
            description=run.data.tags.get(DESCRIPTION_TAG, ""),
        )

    @property
    def page(self) -> str:
        """The address of its page, relative to that of the UI."""
        return format_run_page(self.experiment_id, self.id)

    @property
    def is_scored(self) -> bool:
        """Whether its scores are all logged, which they are a moment before it ends, and it has lost no rows."""
        if self.tags.forgotten:
            return False
        return self.status == "FINISHED" or (self.status == "RUNNING" and self.tags.verdict is not None)

    @cached_property
    def config(self) -> Config:
        with tempfile.TemporaryDirectory() as scratch:
            return resolve_config(config=self.download("config.yaml", scratch))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        self.require_all_rows()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                path = self.download("predictions.parquet", scratch)
            except (MlflowException, OSError) as error:
                raise InputError(
                    f"The predictions of run {self.id} are not in {self.artifact_uri}. "
                    "Put its artifacts back there, or delete the run."
                ) from error
            return pd.read_parquet(io.BytesIO(path.read_bytes()))

    @cached_property
    def tuning(self) -> Tuning | None:
        """The sweep that it won, as far as that had come when this run started."""
        if self.tags.sweep is None:
            return None
        trials = self.find_in_experiment(RunTags(sweep=self.tags.sweep, kind="trial"))
        params = pd.DataFrame([trial.params for trial in trials if trial.started <= self.started])
        varied = [name for name in params if "/" not in name and params[name].nunique() > 1]
        return Tuning(len(params), varied)

    def artifact(self, name: str) -> bytes | None:
        if name not in self._artifact_names:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return self.download(name, scratch).read_bytes()

    def download(self, name: str, folder: str) -> Path:
        """Download one of its artifacts into a folder, and return the path."""
        return download(self.artifact_uri, name, folder)

    def curves(self, names: Iterable[str]) -> pd.DataFrame:
        values_by_step = {}
        for name in names:
            if name in self.metrics:
                history = self.client.get_metric_history(self.id, name)
                values_by_step[name] = {point.step: point.value for point in history}
        return pd.DataFrame(values_by_step).sort_index()

    def find_in_experiment(self, tags: RunTags) -> list["PastRun"]:
        """Return the runs in its experiment that have these tags, newest first."""
        return list(search_runs(self.client, self.experiment_id, as_query(tags)))

    def runs_on_same_folds(self) -> list["PastRun"]:
        """Return the experiment's runs and trials that were scored on all of the same folds."""
        return self._find_cross_validated(RunTags(folds=self.tags.folds))

    def trials(self) -> list["PastRun"]:
        """Return the complete trials of the sweep that it won, if any."""
        if not self.tags.sweep:
            return []
        return self._find_cross_validated(RunTags(sweep=self.tags.sweep, kind="trial"))

    def _find_cross_validated(self, tags: RunTags) -> list["PastRun"]:
        score_name = f"cv_{self.tags.metric}"
        return [run for run in self.find_in_experiment(tags) if run.is_scored and score_name in run.metrics]

    @cached_property
    def _artifact_names(self) -> set[str]:
        return {file.path for file in self.client.list_artifacts(self.id)}


def complete_run_id(start: str) -> str:
    """Return the id of the one run whose id starts so. A whole id is returned as it is."""
    if not _START_OF_AN_ID.fullmatch(start):
        return start
    require_store(f"There is no run '{start}'.")
    matches = list(search_runs(connect(), None, f"attributes.run_id LIKE '{start}%'"))
    if not matches:
        raise _no_such_run(start)
    if len(matches) > 1:
        listed = abbreviate((f"{run.id} ({run.name})" for run in matches), 5)
        raise InputError(f"The ids of {len(matches)} runs start with {start}: {listed}. Give more of the id.")
    return matches[0].id


def find_run(run_id: str) -> PastRun:
    """Return a run by its id, or by the first four characters of it or more."""
    require_store(f"There is no run '{run_id}'.")
    client = connect()
    try:
        return PastRun.of(client, client.get_run(complete_run_id(run_id)))
    except MlflowException as error:
        raise _no_such_run(run_id) from error


def find_run_with_model(run_id: str) -> PastRun:
    """Return a finished run of `train` or `ensemble`, or the winner of a search. Refuse any other."""
    run = _find_run_or_winner(run_id)
    if run.status != "FINISHED":
        raise InputError(f"Run {run_id} is {run.status}, and only a finished run has scores and a model.")
    if run.tags.kind != "train":
        raise InputError(f"Run {run_id} is of the kind '{run.tags.kind}', and has no model.")
    return run


def find_trained_run(run_id: str) -> PastRun:
    """Return a run with a model and a score to rank it by. Refuse any other."""
    run = find_run_with_model(run_id)
    run.require_all_rows()
    if math.isnan(run.score):
        raise InputError(
            f"Run {run_id} was trained further on subjects that it knew, so it has no score to be ranked by. "
            "Train it further on a corpus with new subjects, or use its model by its URI."
        )
    return run


def find_scored_run(run_id: str) -> PastRun:
    """Return a finished and scored run of `train` or `evaluate`, or the winner of a search. Refuse any other."""
    run = _find_run_or_winner(run_id)
    run.require_all_rows()
    if run.status != "FINISHED":
        raise InputError(f"Run {run.id} is {run.status}, and only a finished run has scores.")
    if run.tags.kind not in ("train", "evaluate"):
        sweep = f" Its sweep is run {run.tags.sweep}." if run.tags.sweep else ""
        raise InputError(
            f"Run {run.id} is of the kind '{run.tags.kind}'. "
            f"Give a run of `cry train`, `cry sweep` or `cry evaluate`.{sweep}"
        )
    if not run.assessment_alone.held_out:
        raise InputError(f"Run {run.id} was trained further on subjects that it knew, so it has no score to report.")
    return run


def find_trained_runs(experiment: str | None) -> list[PastRun]:
    """Return the experiment's finished training runs that have a score, newest first. There must be one."""
    name = resolve_experiment_name(experiment)
    query = as_query(RunTags(kind="train")) + " and attributes.status = 'FINISHED'"
    runs = [run for run in _search_by_experiment_name(name, query) if not math.isnan(run.score)]
    incomplete = [run.name for run in runs if run.tags.forgotten]
    if incomplete:
        warn(f"Left out, as they lost the rows of a subject who was forgotten: {abbreviate(incomplete)}.")
    runs = [run for run in runs if not run.tags.forgotten]
    if not runs:
        raise InputError(
            f"There is no finished training run in the experiment '{name}'. "
            "Run `cry train`, or check --experiment and the folder: the default store is mlflow.db in the current one."
        )
    return runs


def find_tagged_runs(experiment: str | None, tags: RunTags) -> list[PastRun]:
    """Return the experiment's runs that have these tags and all of their rows, oldest first."""
    runs = _search_by_experiment_name(resolve_experiment_name(experiment), as_query(tags))
    return [run for run in reversed(runs) if not run.tags.forgotten]


def search_runs(client: MlflowClient, experiment_id: str | None, query: str) -> Iterator[PastRun]:
    """Yield the runs that match a filter of MLflow's, newest first. Without an id, search all experiments."""
    experiment_ids = [experiment_id] if experiment_id else list_experiment_ids(client)
    token = None
    while True:
        page = client.search_runs(experiment_ids, query, page_token=token)
        for run in page:
            yield PastRun.of(client, run)
        token = page.token
        if not token:
            return


def list_experiment_ids(client: MlflowClient) -> list[str]:
    return [experiment.experiment_id for experiment in client.search_experiments()]


def _find_run_or_winner(run_id: str) -> PastRun:
    """Return a run by its id. For the run of a sweep or of `cry auto`, return its winner."""
    run = find_run(run_id)
    return find_run(run.tags.winner) if run.tags.winner else run


def _no_such_run(run_id: str) -> InputError:
    return InputError(f"There is no run '{run_id}' in this tracking store. `cry compare` lists run ids.")


def _search_by_experiment_name(name: str, query: str) -> list[PastRun]:
    if not has_store():
        return []
    client = connect()
    experiment = client.get_experiment_by_name(name)
    return list(search_runs(client, experiment.experiment_id, query)) if experiment else []
