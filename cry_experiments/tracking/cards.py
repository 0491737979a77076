"""The card of a stored model: its registered version's, or else one that is made from its run."""

import math
import re

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cry_experiments.common.text import escape_markdown
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.model_card import render_model_card, without_usage
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.models import read_run_id
from cry_experiments.tracking.names import tag_name
from cry_experiments.tracking.registry import find_versions, has_card
from cry_experiments.tracking.verdicts import current_verdict, judge
from cry_experiments.web.card import Card
from feature_store.errors import InputError

_NOT_FOUND_CODES = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


def read_card(uri: str) -> Card:
    """Return the card of the model at this URI, which must open. If its run is not at hand, the card is empty."""
    run = _find_run(uri)
    if run is None:
        return Card()

    title = f"{run.tags.model} on {run.tags.corpus_name}"
    version = _find_version(run, uri)
    if version:
        title = f"{version.name}, version {version.version}: {title}"

    # The examples of calling the model are left out: they name URIs of a tracking store, which the reader of the page
    # or of an exported folder doesn't have.
    verdict = current_verdict(run)
    if version and version.tags[tag_name("verdict")] == verdict:
        text = without_usage(version.description or "")
    elif math.isnan(run.score):
        text = escape_markdown(judge(run).sentence(run.tags.model, run.tags.corpus_name))
    else:
        text = render_model_card(run, judge(run), len(run.runs_on_same_folds()))

    mean_absolute_error = run.metrics.get("test_mae", run.metrics.get("cv_mae"))
    return Card(title, verdict, text, run.params.get("label", "label"), mean_absolute_error)


def read_verdict(uri: str) -> Verdict | None:
    """Return the verdict on the model's card, without the time that the rest of the card takes."""
    run = _find_run(uri)
    return current_verdict(run) if run else None


def find_aliased_version(name: str, alias: str) -> int | None:
    """Return the number of the registered version that has the alias, or None while none has it."""
    try:
        return int(connect().get_model_version_by_alias(name, alias).version)
    except MlflowException as error:
        if error.error_code in _NOT_FOUND_CODES:
            return None
        raise InputError(f"The registry doesn't say which version {name}@{alias} is ({error.error_code}).") from error


def _find_run(uri: str) -> PastRun | None:
    """Return the run that logged the model, if it is in the store and has a verdict."""
    client = connect()
    run_uri = re.match(r"runs:/+(\w+)/", uri)
    try:
        run_id = run_uri[1] if run_uri else read_run_id(uri)
        run = PastRun.of(client, client.get_run(run_id))
    except MlflowException as error:
        if error.error_code in _NOT_FOUND_CODES:
            return None
        raise InputError(f"Can't read the run of {uri} ({error.error_code}).") from error
    return run if run.tags.verdict else None


def _find_version(run: PastRun, uri: str) -> ModelVersion | None:
    """Return the run's version under the name in the URI, or else the one that was brought up to date last."""

    def preference(version: ModelVersion) -> tuple[bool, int]:
        is_named = uri.startswith((f"models:/{version.name}@", f"models:/{version.name}/"))
        return is_named, version.last_updated_timestamp or 0

    versions = [version for version in find_versions(run) if has_card(version)]
    return max(versions, key=preference, default=None)
