"""Finds what the tracking store holds of one subject: in which runs it is named, and which models learnt from it.

While `cry forget` works, its journal in `$CRY_HOME/forgetting` holds the `Traces` as JSON. It is deleted last.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import pandas as pd
from mlflow import MlflowClient, entities
from mlflow.entities import LoggedModel, ViewType
from mlflow.exceptions import MlflowException
from safetensors import SafetensorError

from cry_experiments.common.paths import scratch_folder
from cry_experiments.data.erasure import TABLE_SUFFIXES, Names, parse_table
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.subject_search import Listing, SubjectSearch, join_names
from cry_experiments.pipeline.pipeline import TrainingProvenance
from cry_experiments.pipeline.storage import PROVENANCE_FILES, read_provenance
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.mlflow_internals import download, get_logged_model, list_files
from cry_experiments.tracking.models import PIPELINE_FOLDER
from cry_experiments.tracking.runs import PARENT_TAG, from_mlflow_tags

_RUN_ID = re.compile(r"\b[0-9a-f]{32}\b")


@dataclass
class Traces:
    """Where a subject is found. It is kept while they are erased, because erasing destroys the evidence for it.

    Attributes:
        digests: Those of the files and sounds that are the subject's alone.
        lists: What it is called in each of the lists of subjects in `$CRY_HOME`, by the list's file name.
        runs: What it is called in each run, by the run's id.
        deleted_runs: Those of these runs that MLflow has marked as deleted.
        models: The ids of the logged models that learnt from it, with that of each one's run.
    """

    digests: set[str] = field(default_factory=set)
    lists: dict[str, Names] = field(default_factory=dict)
    runs: dict[str, Names] = field(default_factory=dict)
    deleted_runs: set[str] = field(default_factory=set)
    models: dict[str, str] = field(default_factory=dict)
    format_version: int = 1

    def add(self, other: Self) -> None:
        self.digests |= other.digests
        self.deleted_runs |= other.deleted_runs
        self.models |= other.models
        for ours, theirs in [(self.lists, other.lists), (self.runs, other.runs)]:
            ours |= {key: ours.get(key, Names()) | names for key, names in theirs.items()}

    @property
    def runs_with_rows(self) -> set[str]:
        return {run_id for run_id, names in self.runs.items() if names.has_rows}


class StoreInventory:
    """All runs and logged models of the tracking store, the deleted ones too, with the recordings that they list.

    Attributes:
        files: The paths of each run's artifacts, by the run's id.
        unreadable: The ids of the runs whose files can't be reached from here.
        listings: The recordings of each run. Runs on the same corpus share one listing.
    """

    def __init__(self) -> None:
        self.client: MlflowClient = connect()
        self.experiments = list(iterate_pages(partial(self.client.search_experiments, ViewType.ALL)))
        experiment_ids = [experiment.experiment_id for experiment in self.experiments]
        runs = iterate_pages(partial(self.client.search_runs, experiment_ids, run_view_type=ViewType.ALL))
        self.runs: dict[str, entities.Run] = {run.info.run_id: run for run in runs}
        self.tags: dict[str, RunTags] = {run_id: from_mlflow_tags(run.data.tags) for run_id, run in self.runs.items()}
        self.models = self._find_models(experiment_ids)
        self._provenances = {model_id: _read_provenance(model) for model_id, model in self.models.items()}

        self.files: dict[str, list[str]] = {}
        self.unreadable: list[str] = []
        self.listings: dict[str, Listing] = {}
        self._mentions: dict[str, set[str]] = {}
        by_corpus: dict[tuple[str, str], Listing] = {}
        for run_id in self.runs:
            corpus, place = self._identify_corpus(run_id)
            self.listings[run_id] = by_corpus.setdefault((corpus or run_id, place), Listing(place))
            try:
                self._read_run(run_id)
            except (MlflowException, OSError):
                self.files[run_id] = []
                self.unreadable.append(run_id)

    def find_traces(self, search: SubjectSearch) -> Traces:
        """Return the runs and the models that have to do with the subject."""
        by_listing = {listing: search.find_names(listing) for listing in set(self.listings.values())}
        runs = {run_id: names for run_id, listing in self.listings.items() if (names := by_listing[listing])}
        for run_id, mentioned in self._mentions.items():  # as a comparison of those runs does
            if not self.tags[run_id].corpus and mentioned & runs.keys():
                runs[run_id] = join_names(runs[other] for other in {run_id, *mentioned} & runs.keys())

        detectors = {
            run_id for run_id, names in runs.items() if names.has_rows and self.tags[run_id].kind == "detector"
        }
        for run_id in sorted(self.runs, key=lambda run_id: self.runs[run_id].info.start_time):
            if self.tags[run_id].kind == "detector" and self._uses_any(run_id, detectors):  # it was fitted further
                runs[run_id] = runs.get(run_id, Names()) | Names(has_rows=True)
                detectors.add(run_id)

        learnt = [model_id for model_id in self.models if self._has_learnt(model_id, search.digests, runs, detectors)]
        learnt += self._find_successors(learnt)
        models = {model_id: self.models[model_id].source_run_id or "" for model_id in learnt}
        runs = dict.fromkeys(self.runs.keys() & models.values(), Names()) | runs
        deleted_runs = {run_id for run_id in runs if self.runs[run_id].info.lifecycle_stage != "active"}
        return Traces(set(search.digests), {}, runs, deleted_runs, models)

    def is_a_command(self, run_id: str) -> bool:
        """Return whether a run is the finished work of a command, and no trial or other part of a search."""
        tags = self.tags[run_id]
        return self.runs[run_id].info.status == "FINISHED" and not (tags.sweep or tags.search or tags.kind == "trial")

    def read_file(self, run_id: str, name: str) -> bytes:
        with scratch_folder(shared=False) as scratch:
            return download(self.runs[run_id].info.artifact_uri, name, str(scratch)).read_bytes()

    def _find_models(self, experiment_ids: list[str]) -> dict[str, LoggedModel]:
        models = {
            model.model_id: model for model in iterate_pages(partial(self.client.search_logged_models, experiment_ids))
        }
        for tags in self.tags.values():  # a search passes over the deleted ones
            if tags.model_id and tags.model_id not in models:
                deleted = get_logged_model(self.client, tags.model_id)
                if deleted:
                    models[tags.model_id] = deleted
        return models

    def _identify_corpus(self, run_id: str) -> tuple[str, str]:
        """Return the fingerprint of a run's corpus, and where that lay. A trial has its parent's."""
        run = self.runs[run_id]
        corpus = self.tags[run_id].corpus
        parent_id = run.data.tags.get(PARENT_TAG)
        if not corpus and parent_id in self.runs:
            return self._identify_corpus(parent_id)
        for given in run.inputs.dataset_inputs if corpus and run.inputs else []:
            with suppress(ValueError, KeyError):  # the user may have logged a dataset of another kind
                return corpus, json.loads(given.dataset.source)["uri"]
        return corpus, run.data.params.get("data", "")

    def _read_run(self, run_id: str) -> None:
        run = self.runs[run_id]
        listing = self.listings[run_id]
        names = self.files[run_id] = list(list_files(run.info.artifact_uri))
        texts = [*run.data.tags.values(), *run.data.params.values()]
        provenance = self._provenances.get(self.tags[run_id].model_id or "")
        for name in names:
            table = parse_table(name, self.read_file(run_id, name)) if name.lower().endswith(TABLE_SUFFIXES) else None
            if table is None:
                continue
            listing.add_table(table)
            texts += map(str, table.get("run_id", ()))
            if provenance and name == "predictions.parquet":
                listing.add_training_audio(table, provenance.audio)
        self._mentions[run_id] = set(_RUN_ID.findall(" ".join(texts)))

    def _uses_any(self, run_id: str, detectors: set[str]) -> bool:
        return run_id in self.runs and any(
            other in self.runs[run_id].data.params.get("detector", "") for other in detectors
        )

    def _has_learnt(self, model_id: str, digests: set[str], runs: dict[str, Names], detectors: set[str]) -> bool:
        run_id = self.models[model_id].source_run_id or ""
        names = runs.get(run_id, Names())
        provenance = self._provenances[model_id]
        if self._uses_any(run_id, detectors):
            return True
        if provenance is None:
            return names.has_rows
        if not digests.isdisjoint([*recording_digests(pd.Series(provenance.audio, dtype=str)), *provenance.peaks]):
            return True
        return names.has_rows and bool(provenance.has_seen_subject(pd.DataFrame({"subject": [*names.ids, ""]})).any())

    def _find_successors(self, model_ids: list[str]) -> list[str]:
        """Return the other models that learnt all that one of these did, as one that was trained further has."""
        audio = {model_id: set(found.audio) for model_id, found in self._provenances.items() if found and found.audio}
        learnt = [audio[model_id] for model_id in model_ids if model_id in audio]
        return [other for other in audio.keys() - model_ids if any(clips <= audio[other] for clips in learnt)]


def iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield all results of one of MLflow's searches."""
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _read_provenance(model: LoggedModel) -> TrainingProvenance | None:
    """Return what a model was trained on, or None if it is incomplete or another program's."""
    wanted = [f"{PIPELINE_FOLDER}/{name}" for name in PROVENANCE_FILES]
    with scratch_folder(shared=False) as scratch, suppress(json.JSONDecodeError, SafetensorError):
        if set(wanted) <= set(list_files(model.artifact_location, PIPELINE_FOLDER)):
            paths = [download(model.artifact_location, name, str(scratch)) for name in wanted]
            return read_provenance(paths[0].parent)
    return None
