"""Opening a run and logging to it."""

import json
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.registry import resolve_tags
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from cry_experiments.common.text import escape_markdown
from cry_experiments.common.waiting import without_retries
from cry_experiments.data.corpus import Corpus
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect, find_connection_problem, get_or_create_experiment, retrying_outages
from cry_experiments.tracking.names import as_mlflow_tags, safe_key, tag_name
from feature_store.errors import InputError

_SECONDS_BETWEEN_BATCHES, _SECONDS_BETWEEN_ATTEMPTS = 2, 30
_GENERATED_NAME = re.compile(r"[a-z]+-[a-z]+-\d+")
SHORT_ID, _CHARACTERS_SHOWN = 4, 20
_LONGEST_DESCRIPTION = 8000
DESCRIPTION = "mlflow.note.content"
FOR_TRAINING = "workflowType=machine_learning"
"""Without this query, MLflow's UI opens its pages for language models."""
SWEEP_TAG = tag_name("sweep")
_PARENT_TAG = "mlflow.parentRunId"
_search = ContextVar[str | None]("search", default=None)


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self._pending: list[Metric] = []
        self._params: dict[str, str] = {}
        self._tags: dict[str, str] = {}
        self._is_batching = False
        self._dataset: Dataset | None = None
        self.model_id: str | None = None
        self._due = time.monotonic() + _SECONDS_BETWEEN_BATCHES

    @cached_property
    def experiment_id(self) -> str:
        return self.client.get_run(self.id).info.experiment_id

    @property
    def name(self) -> str:
        return self.client.get_run(self.id).info.run_name

    def rename(self, start: str, rest: str = "") -> None:
        """The start of its id follows `start`, or leads if the UI's table would cut it off there."""
        fits = len(start) < _CHARACTERS_SHOWN - SHORT_ID
        words = [start, self.id[:SHORT_ID]] if fits else [self.id[:SHORT_ID], start]
        self.client.update_run(self.id, name=" ".join([*words, rest]).strip())

    @property
    def experiment_name(self) -> str:
        return self.client.get_experiment(self.experiment_id).name

    def log_params(self, params: Mapping[str, object]) -> None:
        """A param keeps the first value that it was given."""
        self._params = {safe_key(key): _as_typed(value) for key, value in params.items()} | self._params
        self._send_params_and_tags()

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0, of_model: bool = False) -> None:
        """Sent in batches, which is some forty times faster. Those `of_model` go to the run's logged model too."""
        now = int(time.time() * 1000)
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        # The UI learns a logged model's dataset from its metrics.
        links = (self.model_id, self._dataset.name, self._dataset.digest) if of_model and self._dataset else ()
        self._pending += [Metric(safe_key(key), float(value), now, step, *links) for key, value in finite.items()]
        if time.monotonic() < self._due:
            return
        if find_connection_problem():
            self._due = time.monotonic() + _SECONDS_BETWEEN_ATTEMPTS
        else:
            self.flush()

    def flush(self) -> None:
        self.client.log_batch(self.id, metrics=self._pending)
        self._pending, self._due = [], time.monotonic() + _SECONDS_BETWEEN_BATCHES

    def tag(self, tags: RunTags) -> None:
        """Logs those that are set."""
        self.set_tags(as_mlflow_tags(tags))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._tags |= tags
        self._send_params_and_tags()

    @contextmanager
    def batched(self) -> Iterator[None]:
        """The block's params and tags are sent together at its end, because each request waits for the store's disk."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
        self._send_params_and_tags()

    def _send_params_and_tags(self) -> None:
        if self._is_batching:
            return
        # `mlflow run` has logged its -P values as they were typed, and another spelling of one would be refused.
        logged = self.client.get_run(self.id).data.params if self._params else {}
        params = [Param(key, text) for key, text in self._params.items() if key not in logged]
        tags = [RunTag(key, value) for key, value in self._tags.items()]
        self._params, self._tags = {}, {}
        self.client.log_batch(self.id, params=params, tags=tags)

    def describe(self, sentence: str, notes: Sequence[str] = (), links: Mapping[str, str] | None = None) -> None:
        """`links` has the text of each link, and a page as `page_of` gives it.

        They come first, because the UI folds away all but a few lines.
        """
        anchors = " · ".join(f"[{escape_markdown(text)}]({page})" for text, page in (links or {}).items())
        bullets = "\n".join(f"- {escape_markdown(note)}" for note in notes)
        opening = "  \n".join(filter(None, [anchors, escape_markdown(sentence)]))
        description = f"{opening}\n\n{bullets}".strip()
        cut = len(description) > _LONGEST_DESCRIPTION
        self.set_tags({DESCRIPTION: description[: _LONGEST_DESCRIPTION - 1] + "…" if cut else description})

    def page(self, artifact: str | None = None) -> str:
        return format_run_page(self.experiment_id, self.id, artifact)

    def log_files(self, files: Mapping[str, str | bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
            self.log_folder(Path(folder))

    def locate_artifact(self, artifact: str) -> str:
        """Gives its path, or its page in the UI of a server that keeps the artifacts."""
        root, server = self.client.get_run(self.id).info.artifact_uri, self.client.tracking_uri
        if server.startswith("http"):
            return f"{server.rstrip('/')}/{self.page(artifact)}"
        return str(Path(local_file_uri_to_path(root), artifact)) if is_local_uri(root) else f"{root}/{artifact}"

    def log_folder(self, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder))

    def log_corpus(self, corpus: Corpus, context: str) -> None:
        profile = {
            "num_rows": len(corpus.clips),
            "classes": {name: int((corpus.clips["label"] == name).sum()) for name in corpus.classes},
        }
        source = json.dumps({"uri": str(corpus.source.path)})
        dataset = Dataset(corpus.source.name, corpus.fingerprint, "local", source, profile=json.dumps(profile))
        self._log_dataset(dataset, context)
        self.tag(RunTags(corpus=corpus.fingerprint, corpus_name=corpus.source.name, synthetic=corpus.source.synthetic))

    def inherit_corpus(self, run_id: str) -> None:
        """Takes over the corpus and the folds of a training run."""
        other = self.client.get_run(run_id)
        for own in other.inputs.dataset_inputs if other.inputs else ():
            self._log_dataset(own.dataset, "training")
        keys = set(map(tag_name, ("corpus", "corpus_name", "synthetic", "folds", "clips")))
        self.set_tags({key: value for key, value in other.data.tags.items() if key in keys})

    def _log_dataset(self, dataset: Dataset, context: str) -> None:
        self._dataset = dataset
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:  # of runs that add one dataset at the same moment, MLflow refuses all but the first
            self.client.log_inputs(self.id, inputs)

    def reopen(self) -> "Run":
        self.client.update_run(self.id, status="RUNNING")
        return self

    def child(self, name: str, kind: str, tags: Mapping[str, str] | None = None) -> "Run":
        all_tags = resolve_tags({**_search_tags(), **(tags or {}), tag_name("kind"): kind, _PARENT_TAG: self.id})
        run = Run(self.client, self.client.create_run(self.experiment_id, tags=all_tags).info.run_id)
        run.rename(name)
        return run

    def sibling(self, name: str, kind: str, tags: RunTags | None = None) -> "Run":
        """A new run in the same experiment."""
        return _named(
            self.client,
            self.client.create_run(self.experiment_id, tags=resolve_tags(_search_tags())).info,
            name,
            kind,
            tags,
        )

    @contextmanager
    def nesting(self) -> Iterator[None]:
        """Any run that the block starts goes under this one."""
        token = _search.set(self.id)
        try:
            yield
        finally:
            _search.reset(token)

    def end(self, status: str) -> None:
        self.flush()
        self.client.set_terminated(self.id, status)

    @property
    def running(self) -> bool:
        return self.client.get_run(self.id).info.status == "RUNNING"

    def end_if_abandoned(self) -> None:
        """For a run whose process is known to be gone. It may be in another store."""
        with suppress(MlflowException):
            if self.running:
                self.client.set_terminated(self.id, "KILLED")

    @contextmanager
    def ending(self, left_to_others: Callable[[], bool] = lambda: False) -> Iterator["Run"]:
        """Ends the run as FINISHED only if the block does. A failure leaves it alone if it is `left_to_others`."""
        try:
            with retrying_outages():
                yield self
                self.end("FINISHED")
        except BaseException as error:
            if not (problem := find_connection_problem()):
                # A full disk, say, of which the first error tells better.
                with suppress(MlflowException), without_retries():
                    if not left_to_others():
                        self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            elif isinstance(error, MlflowException):
                raise InputError(f"{problem} Finished fits and trials are kept for the same command.") from None
            raise


def format_run_page(experiment_id: str, run_id: str, artifact: str | None = None) -> str:
    """Gives the address of a run's page, or of one of its artifacts, from that of the UI."""
    return f"#/experiments/{experiment_id}/runs/{run_id}{f'/artifacts/{artifact}' if artifact else ''}?{FOR_TRAINING}"


def launched_by_mlflow() -> bool:
    return "MLFLOW_RUN_ID" in os.environ


def new_run(name: str, kind: str, experiment: str | None = None, tags: RunTags | None = None) -> Run:
    """The first run of a process under `mlflow run` is the one that MLflow has already made for it."""
    client = connect()
    # Taken out of the environment, or a child process would join the run and end it.
    if given := os.environ.pop("MLFLOW_RUN_ID", None):
        info = client.get_run(given).info
        if experiment and client.get_experiment(info.experiment_id).name != experiment:
            raise InputError("Under `mlflow run`, choose the experiment with its --experiment-name.")
    else:
        info = client.create_run(get_or_create_experiment(client, experiment), tags=resolve_tags(_search_tags())).info
    return _named(client, info, name, kind, tags)


def name_launcher_run(command: str) -> None:
    """For a command that logs no run of its own: under `mlflow run` there is one all the same."""
    if launched_by_mlflow():
        new_run(command, command)


def _named(client: MlflowClient, info: RunInfo, name: str, kind: str, tags: RunTags | None) -> Run:
    run = Run(client, info.run_id)
    if _GENERATED_NAME.fullmatch(info.run_name):
        run.rename(*name.split(" ", 1))
    run.tag((tags or RunTags()).model_copy(update={"kind": kind}))
    return run


def _search_tags() -> dict[str, str]:
    return dict.fromkeys((tag_name("search"), _PARENT_TAG), parent) if (parent := _search.get()) else {}


def _as_typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
