"""The versions of a registered model, its champion, and the card of any stored model."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cry_experiments.common.text import escape_markdown
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.model_card import render_evaluations, render_model_card, without_usage
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect, has_store, local_store_lock, locate_store
from cry_experiments.tracking.evaluations import find_models_evaluated_alike, list_evaluations
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.tracking.mlflow_internals import MLFLOW_MODEL_VERSIONS
from cry_experiments.tracking.models import read_run_id
from cry_experiments.tracking.runs import as_mlflow_tags, tag_name
from cry_experiments.tracking.verdicts import current_verdict, judge
from cry_experiments.web.wording import Card
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

CHAMPION = "champion"
_LINE_DIGESTS_TAG = tag_name("card")
"""A version's tag with a digest of each line of its card, by which the user's own lines are told from those."""
_MEANINGS_TAG = tag_name("meanings")
_NOT_FOUND_CODES = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
_NOTES_HEADING = "### Notes"


@dataclass(frozen=True)
class Version:
    """One version of a registered model."""

    number: int
    aliases: list[str]
    run: PastRun | None
    """None if its run is gone from the store."""


class RegisteredModel:
    """A name in MLflow's model registry. It is created if it isn't there yet."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._client = connect()
        try:
            self._client.create_registered_model(name, description="Audio in; a class and its probabilities out.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise InputError(f"Can't register under the name '{name}': {error.message}") from error

    def register_run(self, run: PastRun, assessment: Assessment, meanings: dict[str, str]) -> Version:
        """Return the run's version, which is made if it has none, with its tags and its card brought up to date.

        `meanings` are added to the version's lines on what its classes meant.
        """
        model_id = str(run.tags.model_id)
        with local_store_lock():
            versions = self._client.search_model_versions(f"run_id = '{run.id}'")
            existing = [version for version in versions if version.name == self.name]
            if existing:
                first = min(existing, key=lambda version: int(version.version))
            else:
                first = self._client.create_model_version(self.name, f"models:/{model_id}", run.id, model_id=model_id)
            self._link_logged_model(model_id, int(first.version))
        if meanings:
            text = json.dumps(_read_meanings(first) | meanings, ensure_ascii=False)
            self._client.set_model_version_tag(self.name, first.version, _MEANINGS_TAG, text)
        _write_card_and_tags(first, run, assessment)
        return self._read_version(first.version)

    def champion(self) -> Version | None:
        """Return the version with the alias `champion`, if there is one."""
        number = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if number is None else self._read_version(number)

    def set_champion(self, version: Version) -> Version:
        """Give a version the alias `champion`, and return it with that alias."""
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))
        return self._read_version(version.number)

    def _link_logged_model(self, model_id: str, number: int) -> None:
        """Tag the logged model as `mlflow.register_model` does, so that the UI shows it as registered."""
        links = json.loads(self._client.get_logged_model(model_id).tags.get(MLFLOW_MODEL_VERSIONS, "[]"))
        if not any(link["name"] == self.name and int(link["version"]) == number for link in links):
            links.append({"name": self.name, "version": number})
            self._client.set_logged_model_tags(model_id, {MLFLOW_MODEL_VERSIONS: json.dumps(links)})

    def _read_version(self, number: int | str) -> Version:
        version = self._client.get_model_version(self.name, str(number))  # a search leaves the aliases out
        try:
            run = PastRun.of(self._client, self._client.get_run(version.run_id or ""))
        except MlflowException:
            run = None
        return Version(int(version.version), list(version.aliases), run)


def update_cards(run: PastRun, assessment: Assessment) -> None:
    """Write the card and the tags again, for each of the run's versions that has a card."""
    for version in _find_versions_with_cards(run):
        _write_card_and_tags(version, run, assessment)


def update_evaluated_cards(evaluation: PastRun) -> None:
    """Write the cards again that list this evaluation, or count it among the looks at their corpus."""
    for run_id in find_models_evaluated_alike(evaluation):
        with suppress(InputError):  # a model's run may be in another store, or have lost its files
            run = find_run(run_id)
            if _find_versions_with_cards(run):
                update_cards(run, judge(run))


def registered_scores(run: PastRun, assessment: Assessment) -> dict[str, float]:
    """Return the cross-validated score, and then the score corrected for selection, with its interval.

    If those are by subject, the same by clip follow.
    """
    scores = {}
    for level in (assessment, assessment.by_clip):
        scores[f"cv_{level.score_name}"] = level.parts["cv"].score.value
        if level.corrected:
            scores |= level.corrected.metrics(f"corrected_{level.score_name}")
    return scores


def read_card(uri: str) -> Card:
    """Return the card of the model at this URI, which must open: its version's, or else one made from its run.

    If its run is not at hand, the card is empty.
    """
    run = find_run_of_model(uri)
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
    elif run.tags.forgotten:
        text = run.description
    elif math.isnan(run.score):
        text = escape_markdown(judge(run).sentence(run.tags.model, run.tags.corpus_name))
        if evaluations := list_evaluations(run):
            text += f"\n\n{render_evaluations(evaluations)}"
    else:
        text = _render_card(run, judge(run))

    mean_absolute_error = run.metrics.get("test_mae", run.metrics.get("cv_mae"))
    meanings = _read_meanings(version) if version else {}
    return Card(title, verdict, text, run.params.get("label", "label"), mean_absolute_error, run.id, meanings)


def read_verdict(uri: str) -> Verdict | None:
    """Return the verdict on the model's card, without the time that the rest of the card takes."""
    run = find_run_of_model(uri)
    return current_verdict(run) if run else None


class AliasedVersion(NamedTuple):
    number: int
    card_changed: int | None
    """In milliseconds since 1970."""


def find_aliased_version(name: str, alias: str) -> AliasedVersion | None:
    """Return the version that has the alias, or None if none has it."""
    if not has_store():
        return None
    try:
        version = connect().get_model_version_by_alias(name, alias)
    except MlflowException as error:
        if error.error_code in _NOT_FOUND_CODES:
            return None
        raise InputError(f"The registry doesn't say which version {name}@{alias} is ({error.error_code}).") from error
    return AliasedVersion(int(version.version), version.last_updated_timestamp)


def _read_meanings(version: ModelVersion) -> dict[str, str]:
    return dict(json.loads(version.tags.get(_MEANINGS_TAG, "{}")))


def _render_card(run: PastRun, assessment: Assessment, uri: str | None = None) -> str:
    return render_model_card(run, assessment, len(run.runs_on_same_folds()), uri, list_evaluations(run), locate_store())


def _write_card_and_tags(version: ModelVersion, run: PastRun, assessment: Assessment) -> None:
    uri = f"models:/{version.name}/{version.version}"
    card = _render_card(run, assessment, uri)
    # Release 0.3.0's cards were by clip, and listed no evaluations.
    as_released = "" if _LINE_DIGESTS_TAG in version.tags else render_model_card(run, assessment.by_clip, 1, uri)
    notes = _find_user_lines(version.description or "", version.tags, card + as_released)
    description = "\n\n".join([card.rstrip(), _NOTES_HEADING, *notes]) if notes else card
    run.client.update_model_version(version.name, version.version, description)

    run_tags = RunTags(model=run.tags.model, corpus=run.tags.corpus, folds=run.tags.folds, verdict=assessment.verdict)
    tags = {
        **as_mlflow_tags(run_tags),
        **registered_scores(run, assessment),
        tag_name("takes_audio"): str(run.takes_audio).lower(),
        _LINE_DIGESTS_TAG: " ".join(_digest(line) for line in card.splitlines()),
    }
    for name, value in tags.items():
        run.client.set_model_version_tag(version.name, version.version, name, str(value))


def _find_user_lines(description: str, tags: Mapping[str, str], card: str) -> list[str]:
    """Return the lines that someone has added to a description or changed in it, wherever they stand."""
    lines = [line for line in description.splitlines() if line.strip() and line != _NOTES_HEADING]
    if _LINE_DIGESTS_TAG in tags:
        card_digests = tags[_LINE_DIGESTS_TAG].split()
        return [line for line in lines if _digest(line) not in card_digests]
    # Release 0.3.0 kept no digests, and its cards differ from today's in figures and a few words.
    return [line for line in lines if not get_close_matches(line, card.splitlines(), n=1, cutoff=0.7)]


def _digest(line: str) -> str:
    return short_digest(line.strip())[:6]


def find_run_of_model(uri: str) -> PastRun | None:
    """Return the run that logged the model, if it is in the store and has a verdict."""
    if not has_store():
        return None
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


def _find_versions_with_cards(run: PastRun) -> list[ModelVersion]:
    """Return the versions of a run's model, under any name. One that MLflow's own button made has no card."""
    versions = run.client.search_model_versions(f"run_id = '{run.id}'")
    return [version for version in versions if tag_name("verdict") in version.tags]


def _find_version(run: PastRun, uri: str) -> ModelVersion | None:
    """Return the run's version under the name in the URI, or else the one that was brought up to date last."""

    def preference(version: ModelVersion) -> tuple[bool, int]:
        is_named = uri.startswith((f"models:/{version.name}@", f"models:/{version.name}/"))
        return is_named, version.last_updated_timestamp or 0

    return max(_find_versions_with_cards(run), key=preference, default=None)
