"""Starting an MLflow run, logging to it and ending it. Each field of `RunTags` is a tag, after the prefix `cry.`."""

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

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException

from cry_experiments.common.text import escape_markdown, format_csv
from cry_experiments.common.waiting import without_retries
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.logged_manifest import MANIFEST_FILE, format_manifest, manifest_fingerprint, parse_manifest
from cry_experiments.data.manifest import Skipped
from cry_experiments.data.participants import FLOW_FILE, count_flow
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect, find_connection_problem, get_or_create_experiment, retrying_outages
from cry_experiments.tracking.mlflow_internals import find_local_path, resolve_tags
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

DESCRIPTION_TAG = "mlflow.note.content"
MAX_DESCRIPTION_LENGTH = 8000
PARENT_TAG = "mlflow.parentRunId"
TRAINING_PAGES = "workflowType=machine_learning"
"""Without this query in an address, MLflow's UI opens its pages for language models."""
REPORT_FILE = "report.html"
SHORT_ID_LENGTH = 4
"""How many characters of a run's id stand in its name."""

_TAG_PREFIX = "cry."
_REFUSED_IN_KEYS = re.compile(r"[^\w.\- ]|^\.+$")
_MAX_KEY_LENGTH = 200
_NAME_BY_MLFLOW = re.compile(r"[a-z]+-[a-z]+-\d+")
_NAME_LENGTH_SHOWN = 20
_SECONDS_BETWEEN_BATCHES = 2
_SECONDS_BETWEEN_ATTEMPTS = 30

_search_run_id: ContextVar[str | None] = ContextVar("search_run_id", default=None)
"""The run of the `cry auto` that is under way, under which new runs go."""


def new_run(name: str, kind: str, experiment: str | None = None, tags: RunTags | None = None) -> "Run":
    """Start a run. Under `mlflow run`, a process's first run is the one that MLflow has already made for it."""
    client = connect()
    # Taken out of the environment, or a child process would join the run and end it.
    launcher_id = os.environ.pop("MLFLOW_RUN_ID", None)
    if launcher_id:
        info = client.get_run(launcher_id).info
        if experiment and client.get_experiment(info.experiment_id).name != experiment:
            raise InputError("Under `mlflow run`, choose the experiment with its --experiment-name.")
    else:
        info = _create_run(client, get_or_create_experiment(client, experiment))
    return _name_and_tag(client, info, name, kind, tags)


def format_run_page(experiment_id: str, run_id: str, artifact: str | None = None) -> str:
    """Return the address of a run's page, or of one of its artifacts, relative to that of the UI."""
    page = f"#/experiments/{experiment_id}/runs/{run_id}"
    if artifact:
        page += f"/artifacts/{artifact}"
    return f"{page}?{TRAINING_PAGES}"


class Run:
    """An MLflow run that is being logged to, with the `model_id` of any model it logged. `PastRun` reads one back."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.id = run_id
        self.model_id: str | None = None
        self._dataset: Dataset | None = None
        self._unsent_metrics: list[Metric] = []
        self._unsent_params: dict[str, str] = {}
        self._unsent_tags: dict[str, str] = {}
        self._has_report = False
        self._is_batching = False
        self._next_flush = time.monotonic() + _SECONDS_BETWEEN_BATCHES

    @cached_property
    def experiment_id(self) -> str:
        return self.client.get_run(self.id).info.experiment_id

    @property
    def experiment_name(self) -> str:
        return self.client.get_experiment(self.experiment_id).name

    @property
    def name(self) -> str:
        return self.client.get_run(self.id).info.run_name

    @property
    def running(self) -> bool:
        return self.client.get_run(self.id).info.status == "RUNNING"

    def page(self, artifact: str | None = None) -> str:
        """Return the address of its page, or of an artifact's, relative to that of the UI."""
        return format_run_page(self.experiment_id, self.id, artifact)

    def locate_artifact(self, artifact: str) -> str:
        """Return an artifact's path, or its page in the UI of a server that keeps the artifacts."""
        server = self.client.tracking_uri
        if server.startswith("http"):
            return f"{server.rstrip('/')}/{self.page(artifact)}"
        root = self.client.get_run(self.id).info.artifact_uri
        folder = find_local_path(root)
        return str(folder / artifact) if folder else f"{root}/{artifact}"

    def rename(self, start: str, rest: str = "") -> None:
        """Name the run. Its short id follows `start`, or leads if the UI's table would cut it off there."""
        short_id = self.id[:SHORT_ID_LENGTH]
        fits = len(start) + SHORT_ID_LENGTH < _NAME_LENGTH_SHOWN
        name = f"{start} {short_id} {rest}" if fits else f"{short_id} {start} {rest}"
        self.client.update_run(self.id, name=name.strip())

    def describe(self, text: str, notes: Sequence[str] = (), links: Mapping[str, str] | None = None) -> None:
        """Set the description that the UI shows. `links` maps the text of each link to an address from `page`.

        A link to the report leads, if the run has logged one.
        """
        report_link = {"Report": self.page(REPORT_FILE)} if self._has_report else {}
        # The links come first, because the UI folds away all but a few lines.
        anchors = [f"[{escape_markdown(title)}]({page})" for title, page in {**report_link, **(links or {})}.items()]
        opening = "  \n".join(line for line in (" · ".join(anchors), *escape_markdown(text).splitlines()) if line)
        bullets = "\n".join(f"- {escape_markdown(note)}" for note in notes)
        description = f"{opening}\n\n{bullets}".strip()
        if len(description) > MAX_DESCRIPTION_LENGTH:
            description = description[: MAX_DESCRIPTION_LENGTH - 1] + "…"
        self.set_tags({DESCRIPTION_TAG: description})

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0, of_model: bool = False) -> None:
        """Log the metrics that are finite. With `of_model`, they go to the run's logged model too.

        They are sent in batches, which is some forty times faster.
        """
        now = int(time.time() * 1000)
        links = {}
        if of_model and self._dataset:  # the UI learns a logged model's dataset from its metrics
            dataset = self._dataset
            links = {"model_id": self.model_id, "dataset_name": dataset.name, "dataset_digest": dataset.digest}
        for key, value in metrics.items():
            if math.isfinite(value):
                self._unsent_metrics.append(Metric(safe_key(key), float(value), now, step, **links))

        if time.monotonic() < self._next_flush:
            return
        if find_connection_problem():
            self._next_flush = time.monotonic() + _SECONDS_BETWEEN_ATTEMPTS
        else:
            self.flush()

    def flush(self) -> None:
        """Send the metrics that are waiting for their batch."""
        self.client.log_batch(self.id, metrics=self._unsent_metrics)
        self._unsent_metrics = []
        self._next_flush = time.monotonic() + _SECONDS_BETWEEN_BATCHES

    def log_params(self, params: Mapping[str, object]) -> None:
        """Log params as text. A param keeps the first value that it was given."""
        texts = {safe_key(key): _format_param(value) for key, value in params.items()}
        self._unsent_params = texts | self._unsent_params
        self._send_params_and_tags()

    def tag(self, tags: RunTags) -> None:
        """Log those of the tags that were set."""
        self.set_tags(as_mlflow_tags(tags))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Log tags under their full names in MLflow."""
        self._unsent_tags |= tags
        self._send_params_and_tags()

    @contextmanager
    def batched(self) -> Iterator[None]:
        """Send the block's params and tags together at its end, because each request waits for the store's disk."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
        self._send_params_and_tags()

    def log_files(self, files: Mapping[str, str | bytes]) -> None:
        """Log artifacts, given the content of each by its name."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
            self.log_folder(Path(folder))
        if REPORT_FILE in files:
            self._has_report = True

    def log_folder(self, folder: Path) -> None:
        """Log all that is in a folder as artifacts."""
        self.client.log_artifacts(self.id, str(folder))

    def log_corpus(self, corpus: Corpus, context: str, skipped: Sequence[Skipped] = ()) -> None:
        """Log the corpus as the run's dataset, with its manifest and what was left out. `context` is its use."""
        class_sizes = {name: int((corpus.clips["label"] == name).sum()) for name in corpus.classes}
        profile = json.dumps({"num_rows": len(corpus.clips), "classes": class_sizes})
        source = json.dumps({"uri": str(corpus.source.path)})
        self._log_dataset(Dataset(corpus.source.name, corpus.fingerprint, "local", source, profile=profile), context)
        files = {MANIFEST_FILE: format_manifest(corpus)}
        tags = RunTags(
            corpus=corpus.fingerprint,
            corpus_name=corpus.source.name,
            manifest=manifest_fingerprint(parse_manifest(files[MANIFEST_FILE], MANIFEST_FILE)),
            synthetic=corpus.source.synthetic,
        )
        self.tag(tags)

        files[FLOW_FILE] = count_flow(corpus, skipped or corpus.skipped).model_dump_json(indent=2)
        if skipped:
            files["skipped.csv"] = format_csv(pd.DataFrame(skipped))
        self.log_files(files)

    def inherit_corpus(self, run_id: str) -> None:
        """Log the corpus and the folds of another training run as this run's."""
        other = self.client.get_run(run_id)
        if other.inputs:
            for dataset_input in other.inputs.dataset_inputs:
                self._log_dataset(dataset_input.dataset, "training")
        names = {tag_name(field) for field in ("corpus", "corpus_name", "synthetic", "folds", "clips")}
        self.set_tags({name: value for name, value in other.data.tags.items() if name in names})

    def child(self, name: str, kind: str, tags: Mapping[str, str] | None = None) -> "Run":
        """Start a run under this one."""
        all_tags = {**(tags or {}), tag_name("kind"): kind, PARENT_TAG: self.id}
        info = _create_run(self.client, self.experiment_id, all_tags)
        run = Run(self.client, info.run_id)
        run.rename(name)
        return run

    def sibling(self, name: str, kind: str, tags: RunTags | None = None) -> "Run":
        """Start another run in the same experiment."""
        return _name_and_tag(self.client, _create_run(self.client, self.experiment_id), name, kind, tags)

    @contextmanager
    def nesting(self) -> Iterator[None]:
        """Put any run that the block starts under this one."""
        token = _search_run_id.set(self.id)
        try:
            yield
        finally:
            _search_run_id.reset(token)

    def reopen(self) -> "Run":
        """Mark the run as running again, and return it."""
        self.client.update_run(self.id, status="RUNNING")
        return self

    def end(self, status: str) -> None:
        """Send the last metrics, and end the run with one of MLflow's statuses."""
        self.flush()
        self.client.set_terminated(self.id, status)

    def end_if_abandoned(self) -> None:
        """End a run whose process is known to be gone. Nothing happens if the run is in another store."""
        with suppress(MlflowException):
            if self.running:
                self.client.set_terminated(self.id, "KILLED")

    @contextmanager
    def ending(self, left_to_others: Callable[[], bool] | None = None) -> Iterator["Run"]:
        """End the run with the block: as FINISHED, as FAILED on an error, or as KILLED on an interrupt.

        After a failure, the run stays open if `left_to_others` returns True.
        """
        try:
            with retrying_outages():
                yield self
                self.end("FINISHED")
        except BaseException as error:
            problem = find_connection_problem()
            if problem is None:
                # Ending may fail too, as on a full disk, of which the first error tells better.
                with suppress(MlflowException), without_retries():
                    if left_to_others is None or not left_to_others():
                        self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            elif isinstance(error, MlflowException):
                raise InputError(f"{problem} Finished fits and trials are kept for the same command.") from None
            raise

    def _send_params_and_tags(self) -> None:
        if self._is_batching:
            return
        # `mlflow run` has logged its -P values as they were typed, and another spelling of one would be refused.
        logged = self.client.get_run(self.id).data.params if self._unsent_params else {}
        params = [Param(key, text) for key, text in self._unsent_params.items() if key not in logged]
        tags = [RunTag(key, value) for key, value in self._unsent_tags.items()]
        self._unsent_params = {}
        self._unsent_tags = {}
        self.client.log_batch(self.id, params=params, tags=tags)

    def _log_dataset(self, dataset: Dataset, context: str) -> None:
        self._dataset = dataset
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:  # of runs that add one dataset at the same moment, MLflow refuses all but the first
            self.client.log_inputs(self.id, inputs)


def tag_name(field: str) -> str:
    """Return the name in MLflow of one of this project's tags."""
    return _TAG_PREFIX + field


def as_mlflow_tags(tags: RunTags) -> dict[str, str]:
    """Return the tags that were set, as text under their names in MLflow."""
    texts = {}
    for field, value in tags.model_dump(exclude_unset=True, exclude_none=True).items():
        texts[tag_name(field)] = str(value).lower() if isinstance(value, bool) else str(value)
    return texts


def from_mlflow_tags(tags: Mapping[str, str]) -> RunTags:
    """Return this project's tags among those of a run, as typed values."""
    fields = {name.removeprefix(_TAG_PREFIX): value for name, value in tags.items() if name.startswith(_TAG_PREFIX)}
    return RunTags.model_validate(fields)


def as_query(tags: RunTags) -> str:
    """Return MLflow's filter for the runs that have the tags that were set."""
    return " and ".join(f"tags.`{name}` = '{value}'" for name, value in as_mlflow_tags(tags).items())


def safe_key(key: str) -> str:
    """Return a key of the form `measure/class` as MLflow accepts it, whatever the class is called.

    A name that had to change gets a digest, so that two classes never share a key.
    """
    measure, slash, name = key.partition("/")
    safe_name = _REFUSED_IN_KEYS.sub("_", name)[:_MAX_KEY_LENGTH]
    if safe_name != name:
        safe_name += f"-{short_digest(name)[:4]}"
    return measure + slash + safe_name


def _create_run(client: MlflowClient, experiment_id: str, tags: Mapping[str, str] | None = None) -> RunInfo:
    """Create a run with MLflow's usual tags, such as the user, and under any search that is under way."""
    search_id = _search_run_id.get()
    search_tags = {tag_name("search"): search_id, PARENT_TAG: search_id} if search_id else {}
    return client.create_run(experiment_id, tags=resolve_tags({**search_tags, **(tags or {})})).info


def _name_and_tag(client: MlflowClient, info: RunInfo, name: str, kind: str, tags: RunTags | None) -> Run:
    run = Run(client, info.run_id)
    if _NAME_BY_MLFLOW.fullmatch(info.run_name):  # a name that the user gave to `mlflow run` stays
        first_word, _, rest = name.partition(" ")
        run.rename(first_word, rest)
    run.tag((tags or RunTags()).model_copy(update={"kind": kind}))
    return run


def _format_param(value: object) -> str:
    """Return a value as it is typed on the command line."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
