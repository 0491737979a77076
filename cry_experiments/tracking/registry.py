"""Versions of a registered model, and its champion."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from cry_experiments.tracking.client import connect, local_store_lock
from cry_experiments.tracking.history import PastRun
from feature_store.errors import InputError

CHAMPION = "champion"


@dataclass(frozen=True)
class Version:
    number: int
    tags: Mapping[str, str]
    aliases: list[str]


class RegisteredModel:
    def __init__(self, name: str) -> None:
        self.name, self._client = name, connect()
        try:
            self._client.create_registered_model(name, description="Audio in; a class and its probabilities out.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise InputError(f"Can't register under the name '{name}': {error.message}") from error

    def version_of(self, run: PastRun, card: Callable[[str], str], tags: Mapping[str, str]) -> Version:
        """The run's version, made if it has none, with its tags and the `card` for its URI brought up to date."""
        with local_store_lock():
            made = [
                found for found in self._client.search_model_versions(f"run_id = '{run.id}'") if found.name == self.name
            ]
            if not made:
                source = f"models:/{run.model_id}"
                made = [self._client.create_model_version(self.name, source, run.id, model_id=run.model_id)]
            number = min(int(found.version) for found in made)
            self._link(run.model_id, number)
        self._client.update_model_version(self.name, str(number), card(f"models:/{self.name}/{number}"))
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, str(number), key, value)
        return self._version(number)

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
        return Version(int(found.version), found.tags, list(found.aliases))
