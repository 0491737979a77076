"""Versions of a registered model, and its champion."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlflow.exceptions import MlflowException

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

    def version_of(self, run: PastRun, card: str, tags: Mapping[str, str]) -> Version:
        """The run's version, made if it has none, with its card and tags brought up to date."""
        with local_store_lock():
            made = [
                found for found in self._client.search_model_versions(f"run_id = '{run.id}'") if found.name == self.name
            ]
            if not made:
                source = f"models:/{run.model_id}"
                made = [self._client.create_model_version(self.name, source, run.id, model_id=run.model_id)]
        number = made[0].version
        self._client.update_model_version(self.name, number, card)
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, number, key, value)
        return self._version(number)

    def champion(self) -> Version | None:
        number = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if number is None else self._version(number)

    def set_champion(self, version: Version) -> Version:
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))
        return self._version(version.number)

    def _version(self, number: int | str) -> Version:
        found = self._client.get_model_version(self.name, str(number))  # a search leaves the aliases out
        return Version(int(found.version), found.tags, list(found.aliases))
