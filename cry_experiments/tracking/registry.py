"""Versions of a registered model, their cards, and its champion."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.reports.model_card import render_model_card
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import connect, local_store_lock
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.names import as_mlflow_tags, tag_name
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

CHAMPION = "champion"
_CARD_LINES = tag_name("card")
"""On a version: a digest of each line of its card, by which the user's own lines are told from those."""
_NOTES = "### Notes"


@dataclass(frozen=True)
class Version:
    number: int
    aliases: list[str]
    run: PastRun | None
    """None if its run is gone from the store."""


class RegisteredModel:
    def __init__(self, name: str) -> None:
        self.name, self._client = name, connect()
        try:
            self._client.create_registered_model(name, description="Audio in; a class and its probabilities out.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise InputError(f"Can't register under the name '{name}': {error.message}") from error

    def register_run(self, run: PastRun, assessment: Assessment) -> Version:
        """Gives the run's version, which is made if it has none, with its tags and its card brought up to date."""
        model_id = str(run.tags.model_id)
        with local_store_lock():
            made = [version for version in find_versions(run) if version.name == self.name]
            if not made:
                made = [self._client.create_model_version(self.name, f"models:/{model_id}", run.id, model_id=model_id)]
            first = min(made, key=lambda version: int(version.version))
            self._link(model_id, int(first.version))
        _describe(first, run, assessment)
        return self._version(first.version)

    def champion(self) -> Version | None:
        number = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if number is None else self._version(number)

    def set_champion(self, version: Version) -> Version:
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))
        return self._version(version.number)

    def _link(self, model_id: str, number: int) -> None:
        """As `mlflow.register_model` does, so that the UI shows the logged model as registered."""
        links = json.loads(self._client.get_logged_model(model_id).tags.get(MLFLOW_MODEL_VERSIONS, "[]"))
        if not any((link["name"], int(link["version"])) == (self.name, number) for link in links):
            links.append({"name": self.name, "version": number})
            self._client.set_logged_model_tags(model_id, {MLFLOW_MODEL_VERSIONS: json.dumps(links)})

    def _version(self, number: int | str) -> Version:
        found = self._client.get_model_version(self.name, str(number))  # a search leaves the aliases out
        try:
            run = PastRun.of(self._client, self._client.get_run(found.run_id or ""))
        except MlflowException:
            run = None
        return Version(int(found.version), list(found.aliases), run)


def find_versions(run: PastRun) -> list[ModelVersion]:
    return list(run.client.search_model_versions(f"run_id = '{run.id}'"))


def has_card(version: ModelVersion) -> bool:
    """A version that MLflow's own button made has none."""
    return tag_name("verdict") in version.tags


def update_cards(run: PastRun, assessment: Assessment) -> None:
    for version in filter(has_card, find_versions(run)):
        _describe(version, run, assessment)


def registered_scores(run: PastRun, assessment: Assessment) -> dict[str, float]:
    """Gives the cross-validated score, and then that corrected for selection, with its interval."""
    corrected = assessment.corrected.metrics(f"corrected_{run.tags.metric}") if assessment.corrected else {}
    return {f"cv_{run.tags.metric}": run.score, **corrected}


def _describe(version: ModelVersion, run: PastRun, assessment: Assessment) -> None:
    card = render_model_card(
        run, assessment, len(run.runs_on_same_folds()), f"models:/{version.name}/{version.version}"
    )
    notes = _users_lines(version.description or "", version.tags, card)
    description = "\n\n".join([card.rstrip(), _NOTES, *notes]) if notes else card
    run.client.update_model_version(version.name, version.version, description)
    tags = RunTags(model=run.tags.model, corpus=run.tags.corpus, folds=run.tags.folds, verdict=assessment.verdict)
    more = {
        tag_name("takes_audio"): str(run.takes_audio).lower(),
        _CARD_LINES: " ".join(map(_digest, card.splitlines())),
    }
    for key, value in (as_mlflow_tags(tags) | registered_scores(run, assessment) | more).items():
        run.client.set_model_version_tag(version.name, version.version, key, str(value))


def _users_lines(description: str, tags: Mapping[str, str], card: str) -> list[str]:
    """Gives the lines that someone has added to a description or changed in it, wherever they stand."""
    lines = [line for line in description.splitlines() if line.strip() and line != _NOTES]
    if _CARD_LINES in tags:
        return [line for line in lines if _digest(line) not in tags[_CARD_LINES].split()]
    # Release 0.3.0 kept no digests, and its cards differ from today's in figures and a few words.
    return [line for line in lines if not get_close_matches(line, card.splitlines(), 1, cutoff=0.7)]


def _digest(line: str) -> str:
    return short_digest(line.strip())[:6]
