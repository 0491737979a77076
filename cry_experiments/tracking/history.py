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

from cry_experiments.config import Config, resolve_config
from cry_experiments.reports.run_record import RunRecord, RunTags, Tuning
from cry_experiments.tracking.client import connect, resolve_experiment_name
from cry_experiments.tracking.mlflow_internals import download
from cry_experiments.tracking.names import as_query, from_mlflow_tags
from cry_experiments.tracking.runs import DESCRIPTION, SHORT_ID, format_run_page
from feature_store.errors import InputError


@dataclass(frozen=True)
class PastRun(RunRecord):
    """A run's record in MLflow. Its files are fetched when they are needed."""

    client: MlflowClient
    experiment_id: str
    artifact_uri: str
    description: str

    @classmethod
    def of(cls, client: MlflowClient, run: entities.Run) -> Self:
        info, data = run.info, run.data
        return cls(
            id=info.run_id,
            name=info.run_name,
            started=info.start_time,
            status=info.status if info.lifecycle_stage == "active" else "DELETED",
            tags=from_mlflow_tags(data.tags),
            params=data.params,
            metrics=data.metrics,
            client=client,
            experiment_id=info.experiment_id,
            artifact_uri=info.artifact_uri,
            description=data.tags.get(DESCRIPTION, ""),
        )

    @property
    def page(self) -> str:
        return format_run_page(self.experiment_id, self.id)

    @property
    def is_scored(self) -> bool:
        """Whether its scores are all logged, which they are a moment before it ends."""
        return self.status == "FINISHED" or (self.status == "RUNNING" and self.tags.verdict is not None)

    @cached_property
    def config(self) -> Config:
        with tempfile.TemporaryDirectory() as scratch:
            return resolve_config(config=self.download("config.yaml", scratch))

    def artifact(self, name: str) -> bytes | None:
        if name not in self._artifact_names:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return self.download(name, scratch).read_bytes()

    def download(self, name: str, folder: str) -> Path:
        return download(self.artifact_uri, name, folder)

    def curves(self, names: Iterable[str]) -> pd.DataFrame:
        histories = {name: self.client.get_metric_history(self.id, name) for name in names if name in self.metrics}
        points = {name: {point.step: point.value for point in history} for name, history in histories.items()}
        return pd.DataFrame(points).sort_index()

    @cached_property
    def _artifact_names(self) -> set[str]:
        return {file.path for file in self.client.list_artifacts(self.id)}

    @cached_property
    def predictions(self) -> pd.DataFrame:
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
        if self.tags.sweep is None:
            return None
        trials = self.find_in_experiment(RunTags(sweep=self.tags.sweep, kind="trial"))
        params = pd.DataFrame([trial.params for trial in trials if trial.started <= self.started])
        return Tuning(len(params), [name for name in params if "/" not in name and params[name].nunique() > 1])

    def find_in_experiment(self, tags: RunTags) -> list["PastRun"]:
        """Gives the runs in its experiment that have these tags, the newest first."""
        return list(search_runs(self.client, self.experiment_id, as_query(tags)))

    def runs_on_same_folds(self) -> list["PastRun"]:
        """Gives the experiment's runs and trials that were scored on all of the same folds."""
        return self._cross_validated(RunTags(folds=self.tags.folds))

    def trials(self) -> list["PastRun"]:
        """Gives the complete trials of the sweep that it won, if any."""
        return self._cross_validated(RunTags(sweep=self.tags.sweep, kind="trial")) if self.tags.sweep else []

    def _cross_validated(self, tags: RunTags) -> list["PastRun"]:
        return [
            run for run in self.find_in_experiment(tags) if run.is_scored and f"cv_{self.tags.metric}" in run.metrics
        ]


def find_tagged_runs(experiment: str | None, tags: RunTags) -> list[PastRun]:
    """Oldest first."""
    client = connect()
    found = client.get_experiment_by_name(resolve_experiment_name(experiment))
    return list(search_runs(client, found.experiment_id, as_query(tags)))[::-1] if found else []


def search_runs(client: MlflowClient, experiment: str | None, query: str) -> Iterator[PastRun]:
    """Gives the newest first. Without an experiment's id, it searches them all."""
    experiments = [experiment] if experiment else [found.experiment_id for found in client.search_experiments()]
    token = None
    while True:
        page = client.search_runs(experiments, query, page_token=token)
        yield from (PastRun.of(client, run) for run in page)
        if not (token := page.token):
            return


def find_run(run_id: str) -> PastRun:
    """By its id, or by the start of it that is in its name."""
    client = connect()
    if re.fullmatch("[0-9a-f]{4,31}", run_id):
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        named = client.search_runs(experiments, f"attributes.run_name LIKE '%{run_id[:SHORT_ID]}%'")
        matches = [run.info.run_id for run in named if run.info.run_id.startswith(run_id)]
        run_id = matches[0] if len(matches) == 1 else run_id
    try:
        return PastRun.of(client, client.get_run(run_id))
    except MlflowException as error:
        raise InputError(f"There is no run '{run_id}' in this tracking store. `cry compare` lists run ids.") from error


def find_trained_run(run_id: str) -> PastRun:
    """Gives a run of `train` or `ensemble`. For a sweep or `cry auto`, that is its winner."""
    run = find_run(run_id)
    run = find_run(run.tags.winner) if run.tags.winner else run
    if run.status != "FINISHED":
        raise InputError(f"Run {run_id} is {run.status}, and only a finished run has scores and a model.")
    if run.tags.kind != "train":
        raise InputError(f"Run {run_id} is of the kind '{run.tags.kind}', and has no model.")
    if math.isnan(run.score):
        raise InputError(
            f"Run {run_id} was trained further on subjects that it knew, so it has no score to be ranked by. "
            "Train it further on a corpus with new subjects, or use its model by its URI."
        )
    return run


def find_trained_runs(experiment: str | None) -> list[PastRun]:
    """The experiment's finished training runs, newest first."""
    client = connect()
    name = resolve_experiment_name(experiment)
    found = client.get_experiment_by_name(name)
    query = as_query(RunTags(kind="train")) + " and attributes.status = 'FINISHED'"
    runs = (
        [run for run in search_runs(client, found.experiment_id, query) if not math.isnan(run.score)] if found else []
    )
    if not runs:
        raise InputError(
            f"There is no finished training run in the experiment '{name}'. "
            "Run `cry train`, or check --experiment and the folder: the default store is mlflow.db in the current one."
        )
    return runs
