"""The card of a stored model: its registered version's, or else one that is made from its run."""

import math
import re

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cry_experiments.common.text import escape_markdown
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.reports.model_card import render_model_card
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.models import read_run_id
from cry_experiments.tracking.names import tag_name
from cry_experiments.tracking.registry import find_versions, has_card
from cry_experiments.tracking.verdicts import current_verdict, judge
from cry_experiments.web.card import Card
from feature_store.errors import InputError

_MISSING = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
_USAGE = re.compile(r"^### How to call it\n.*?(?=^### |\Z)", re.MULTILINE | re.DOTALL)
"""It names URIs of a tracking store, which the reader of the page or of an exported folder doesn't have."""


def find_aliased_version(name: str, alias: str) -> int | None:
    """Gives None while no version has the alias."""
    try:
        return int(connect().get_model_version_by_alias(name, alias).version)
    except MlflowException as error:
        if error.error_code in _MISSING:
            return None
        raise InputError(f"The registry doesn't say which version {name}@{alias} is ({error.error_code}).") from error


def read_card(uri: str) -> Card:
    """Takes the URI of a model that opens. Without its run, nothing is known."""
    if (run := _run_of(uri)) is None:
        return Card()
    title = f"{run.tags.model} on {run.tags.corpus_name}"
    if version := _version(run, uri):
        title = f"{version.name}, version {version.version}: {title}"
    verdict = current_verdict(run)
    if version and version.tags[tag_name("verdict")] == verdict:
        text = version.description or ""
    elif not math.isnan(run.score):
        text = render_model_card(run, judge(run), len(run.runs_on_same_folds()))
    else:
        text = escape_markdown(judge(run).sentence(run.tags.model, run.tags.corpus_name))
    error_size = run.metrics.get("test_mae", run.metrics.get("cv_mae"))
    return Card(title, verdict, _USAGE.sub("", text), run.params.get("label", "label"), error_size)


def read_verdict(uri: str) -> Verdict | None:
    """Gives that of the model's card, more quickly."""
    run = _run_of(uri)
    return current_verdict(run) if run else None


def _run_of(uri: str) -> PastRun | None:
    client, of_run = connect(), re.match(r"runs:/+(\w+)/", uri)
    try:
        run = PastRun.of(client, client.get_run(of_run[1] if of_run else read_run_id(uri)))
    except MlflowException as error:
        if error.error_code in _MISSING:
            return None
        raise InputError(f"Can't read the run of {uri} ({error.error_code}).") from error
    return run if run.tags.verdict else None


def _version(run: PastRun, uri: str) -> ModelVersion | None:
    """Gives the run's version under the name in the URI, or else the one that was brought up to date last."""

    def preference(version: ModelVersion) -> tuple[bool, int]:
        is_named = uri.startswith((f"models:/{version.name}@", f"models:/{version.name}/"))
        return is_named, version.last_updated_timestamp or 0

    return max(filter(has_card, find_versions(run)), key=preference, default=None)
