"""Models. Each public file here defines `MODEL`, and its name is the one that `cry train` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from cry_experiments.models.base import Model, Range, TrainingData, Weights
from feature_store.errors import unknown
from feature_store.runtime.plugins import load_plugin

__all__ = ["Model", "Range", "TrainingData", "Weights", "changed_alike", "load_model"]


def load_model(name: str, settings: Mapping[str, Any]) -> Model:
    return load_plugin(__name__, "model", name).MODEL.parse(settings)


def with_settings(models: Sequence[Model], settings: Mapping[str, Any]) -> list[Model]:
    """Gives each setting to those of the models that have it."""
    for key in settings:
        if not any(model.field_named(key) for model in models):
            raise unknown("setting", key, {name for model in models for name in model.names()})
    return [model.changed({key: settings[key] for key in settings if model.field_named(key)}) for model in models]
