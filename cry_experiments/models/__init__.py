"""Models. Each public file here defines `MODEL`, and its name is the one that `cry train` takes."""

from collections.abc import Mapping
from typing import Any

from cry_experiments.models._base import Model, Range, Task, Weights
from feature_store.plugins import load_plugin

__all__ = ["Model", "Range", "Task", "Weights", "load_model"]


def load_model(name: str, settings: Mapping[str, Any]) -> Model:
    return load_plugin(__name__, "model", name).MODEL.parse(settings)
