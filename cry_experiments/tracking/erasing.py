"""Erases a subject's traces from the tracking store and the registry. Each step may be repeated after a kill."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import cached_property
from pathlib import PurePosixPath

from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cry_experiments.common.paths import scratch_folder
from cry_experiments.common.waiting import with_retries
from cry_experiments.data.erasure import Names
from cry_experiments.data.subject_search import join_names
from cry_experiments.tracking.client import STORE
from cry_experiments.tracking.mlflow_internals import (
    Edit,
    apply_edits,
    delete_files,
    get_logged_model,
    list_files,
    purge_logged_model,
    replace_file,
)
from cry_experiments.tracking.runs import DESCRIPTION_TAG, MAX_DESCRIPTION_LENGTH, tag_name
from cry_experiments.tracking.traces import StoreInventory, Traces, iterate_pages
from feature_store.errors import InputError

_LOST_ROWS = "**A subject was forgotten.** The run has lost its rows, and the scores that were logged still count them."
_NO_MODEL = "it learnt from a subject who was forgotten, and was deleted"


class StoreErasure:
    """What must change in the tracking store, and the steps that change it.

    Attributes:
        cleaned: The files that are written again without the subject, by their run's id.
        deleted: The files that can't be cleaned, likewise.
        models: The logged models that are deleted.
        versions: Their registered versions.
    """

    def __init__(self, inventory: StoreInventory, traces: Traces) -> None:
        self._inventory = inventory
        self._client = inventory.client
        self._traces = traces
        self._names = {run_id: names for run_id, names in traces.runs.items() if run_id in inventory.runs}

        self.cleaned: dict[str, list[str]] = {}
        self.deleted: dict[str, list[str]] = {}
        for run_id in self._names:
            for name in inventory.files[run_id]:
                content = inventory.read_file(run_id, name)
                erased = self._erase_file(run_id, name, content)
                if erased != content:
                    (self.deleted if erased is None else self.cleaned).setdefault(run_id, []).append(name)

        models = [get_logged_model(self._client, model_id) for model_id in traces.models]
        self.models: list[LoggedModel] = [model for model in models if model]  # an earlier attempt purged the others
        self._all_versions: list[ModelVersion] = list(iterate_pages(self._client.search_model_versions))
        self.versions = [
            self._client.get_model_version(version.name, version.version)  # a search leaves the aliases out
            for version in self._all_versions
            if self._has_learnt(version)
        ]

    @property
    def is_remote(self) -> bool:
        """Whether the store is behind a server, whose API can't make every change."""
        return self._client.tracking_uri.startswith("http")

    @cached_property
    def edits(self) -> list[Edit]:
        """The changes to runs, datasets, experiments and the logged models that stay."""
        edits = [edit for run_id in self._names for edit in self._edit_run(run_id)]
        for experiment in self._inventory.experiments:
            runs = [
                run_id
                for run_id in self._names
                if self._inventory.runs[run_id].info.experiment_id == experiment.experiment_id
            ]
            names = join_names(self._names[run_id] for run_id in runs)
            edits += _edit_values(
                "experiment_tags", {"experiment_id": int(experiment.experiment_id)}, experiment.tags, names
            )
        for model_id, model in self._inventory.models.items():
            names = self._names.get(model.source_run_id or "", Names())
            if model_id not in self._traces.models:
                edits += _edit_values("logged_model_params", {"model_id": model_id}, model.params, names, "param_")
                edits += _edit_values("logged_model_tags", {"model_id": model_id}, model.tags, names, "tag_")
        return edits

    @property
    def edits_for_keeper(self) -> list[Edit]:
        """The changes that only the keeper of a server's database can make."""
        return [edit for edit in self.edits if self.is_remote and not self._has_api(edit)]

    def carry_out(self) -> None:
        """Make all changes. Runs are marked before they lose rows, so that no figure comes from what is left."""
        try:
            self._apply_edits()
            self._redact_registry()
            self._delete_models()
            self._erase_files()
        except (MlflowException, OSError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status != 403 and getattr(error, "error_code", None) != "PERMISSION_DENIED":
                raise
            raise InputError(
                "This login may not delete in the tracking store, so the subject is not forgotten yet. "
                "Repeat the command here with the admin's MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            ) from error

    def _erase_file(self, run_id: str, name: str, content: bytes) -> bytes | None:
        return self._names[run_id].erase_file(name, content, self._inventory.files[run_id])

    def _has_learnt(self, version: ModelVersion) -> bool:
        models = self._traces.models
        is_of_model = version.model_id in models or any(model_id in str(version.source) for model_id in models)
        return is_of_model or version.run_id in set(models.values()) - {""}

    def _edit_run(self, run_id: str) -> Iterator[Edit]:
        run = self._inventory.runs[run_id]
        names = self._names[run_id]
        row = {"run_uuid": run_id}

        marks: dict[str, str | None] = {}
        if names.has_rows:
            marks[tag_name("forgotten")] = run.data.tags.get(tag_name("forgotten"), date.today().isoformat())
            marks[DESCRIPTION_TAG] = _add_note(names.redact(run.data.tags.get(DESCRIPTION_TAG, "")))
        if run_id in self._traces.models.values():
            marks |= {tag_name("not_stored"): _NO_MODEL, tag_name("model_id"): None}
        for key, value in marks.items():
            if run.data.tags.get(key) != value:
                yield Edit("tags", row | {"key": key}, value=value)

        yield from _edit_values("tags", row, {key: run.data.tags[key] for key in run.data.tags.keys() - marks}, names)
        yield from _edit_values("params", row, run.data.params, names)
        for key in filter(names.occur_in, run.data.metrics):
            yield from (Edit(table, row | {"key": key}) for table in ("metrics", "latest_metrics"))
        if names.occur_in(run.info.run_name) and not self.is_remote:  # a server changes it with its tag
            yield Edit("runs", row, "name", names.redact(run.info.run_name))

        for given in run.inputs.dataset_inputs if run.inputs else []:
            dataset = given.dataset
            dataset_row: dict[str, str | int] = {
                "experiment_id": int(run.info.experiment_id),
                "digest": dataset.digest,
                "name": dataset.name,
            }
            cells = {"dataset_source": dataset.source, "dataset_profile": dataset.profile, "name": dataset.name}
            for column, text in cells.items():
                if text and names.occur_in(text):
                    yield Edit("datasets", dataset_row, column, names.redact(text))

    def _has_api(self, edit: Edit) -> bool:
        if edit.table == "experiment_tags":
            return self._client.get_experiment(str(edit.row["experiment_id"])).lifecycle_stage == "active"
        return edit.table in ("tags", "logged_model_tags")

    def _apply_edits(self) -> None:
        if not self.is_remote:
            with_retries(apply_edits, STORE)(self._client, self.edits)
            return
        client = self._client
        requests: dict[str, tuple[Callable[..., object], Callable[..., object]]] = {
            "tags": (client.set_tag, client.delete_tag),
            "experiment_tags": (client.set_experiment_tag, client.delete_experiment_tag),
            "logged_model_tags": (
                lambda model_id, key, value: client.set_logged_model_tags(model_id, {key: value}),
                client.delete_logged_model_tag,
            ),
        }
        deleted_runs = self._traces.deleted_runs & self._names.keys()
        for run_id in deleted_runs:  # a server changes no deleted run
            client.restore_run(run_id)
        for edit in filter(self._has_api, self.edits):
            set_tag, delete_tag = requests[edit.table]
            if edit.value is None:
                delete_tag(*map(str, edit.row.values()))
            else:
                set_tag(*map(str, edit.row.values()), edit.value)
        for run_id in deleted_runs:
            client.delete_run(run_id)

    def _delete_models(self) -> None:
        for version in self.versions:
            for alias in version.aliases:
                self._client.delete_registered_model_alias(version.name, alias)
            for key in version.tags:  # MLflow keeps those of a deleted version
                self._client.delete_model_version_tag(version.name, version.version, key)
            self._client.delete_model_version(version.name, version.version)

        for model in self.models:
            if any(list_files(model.artifact_location)):
                delete_files(model.artifact_location)
            if not self.is_remote:
                with_retries(purge_logged_model, STORE)(self._client, model.model_id)
                continue
            try:
                self._client.delete_logged_model(model.model_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # it was marked as deleted before
                    raise

    def _redact_registry(self) -> None:
        """Redact what stays in the registry. A card may also cite a run other than its own, such as an evaluation."""
        client = self._client
        for version in self._all_versions:
            if self._has_learnt(version):
                continue
            description = version.description or ""
            names = self._join_names_cited(f"{version.run_id} {description} {version.tags}")
            redacted = names.redact(description)
            if version.run_id in self._traces.runs_with_rows:
                redacted = _add_note(redacted)
            if redacted != description:
                client.update_model_version(version.name, version.version, redacted)
            for key, value in _redact_values(version.tags, names).items():
                if value is None:
                    client.delete_model_version_tag(version.name, version.version, key)
                else:
                    client.set_model_version_tag(version.name, version.version, key, value)

        for registered in iterate_pages(client.search_registered_models):
            run_ids = [version.run_id for version in self._all_versions if version.name == registered.name]
            names = self._join_names_cited(f"{run_ids} {registered.description}")
            if names.occur_in(registered.description or ""):
                client.update_registered_model(registered.name, names.redact(registered.description))
            for key, value in _redact_values(registered.tags, names).items():
                if value is None:
                    client.delete_registered_model_tag(registered.name, key)
                else:
                    client.set_registered_model_tag(registered.name, key, value)

    def _join_names_cited(self, text: str) -> Names:
        return join_names(names for run_id, names in self._names.items() if run_id in text)

    def _erase_files(self) -> None:
        for run_id, names in self.deleted.items():
            for name in names:
                delete_files(self._inventory.runs[run_id].info.artifact_uri, name)
        for run_id, names in self.cleaned.items():
            for name in names:
                erased = self._erase_file(run_id, name, self._inventory.read_file(run_id, name))
                with scratch_folder(shared=False) as scratch:
                    path = scratch / PurePosixPath(name).name
                    path.write_bytes(erased or b"")
                    replace_file(self._inventory.runs[run_id].info.artifact_uri, name, path)


def _redact_values(values: Mapping[str, str], names: Names) -> dict[str, str | None]:
    """Return the values that change. One whose key names the subject is None, to be deleted."""
    redacted = {key: None if names.occur_in(key) else names.redact(value) for key, value in values.items()}
    return {key: value for key, value in redacted.items() if value != values[key]}


def _edit_values(
    table: str, row: Mapping[str, str | int], values: Mapping[str, str], names: Names, prefix: str = ""
) -> list[Edit]:
    changed = _redact_values(values, names)
    return [Edit(table, {**row, f"{prefix}key": key}, f"{prefix}value", value) for key, value in changed.items()]


def _add_note(description: str) -> str:
    """Say at the top of a description that its run has lost rows, if there is room."""
    noted = description if _LOST_ROWS in description else f"{_LOST_ROWS}\n\n{description}".strip()
    return noted if len(noted) <= MAX_DESCRIPTION_LENGTH else description[:MAX_DESCRIPTION_LENGTH]
