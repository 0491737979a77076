"""Models. Each public file of the three families defines `MODEL`, and its name is the one that `cry train` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from cry_experiments.config import match_name
from cry_experiments.models.base import Model
from feature_store.errors import unknown_name_error
from feature_store.runtime import user_code
from feature_store.runtime.plugins import installed_entry_points, load_plugin, plugin_names

ENTRY_POINTS = "cry_experiments.models"
_FAMILIES = [f"{__name__}.{family}" for family in ("classic", "neural", "speaker")]


def model_names() -> list[str]:
    """Gives those that are built in."""
    return sorted(name for family in _FAMILIES for name in plugin_names(family))


def load_model(model: Any, settings: Mapping[str, Any]) -> Model:
    """Takes a built-in or installed model's name, the user's `file.py:name`, or a scikit-learn estimator."""
    is_name = isinstance(model, str)
    if is_name and ":" not in model and (model in model_names() or model not in installed_entry_points(ENTRY_POINTS)):
        return load_plugin(_FAMILIES, "model", model, ENTRY_POINTS).MODEL.parse(settings)
    from cry_experiments.models.user_estimator import UserEstimator  # it imports scikit-learn, which is slow

    if not is_name:
        return UserEstimator.of(model).changed(settings)
    found = user_code.import_object(model) if ":" in model else installed_entry_points(ENTRY_POINTS)[model].load()
    return UserEstimator.of(found, user_code.make_absolute(model)).changed(settings)


def with_settings(models: Sequence[Model], settings: Mapping[str, Any]) -> list[Model]:
    """Gives each setting to those of the models that have it."""
    for key in settings:
        if not any(match_name(key, model.settings) for model in models):
            raise unknown_name_error("setting", key, {name for model in models for name in model.settings})
    return [own.changed({key: settings[key] for key in settings if match_name(key, own.settings)}) for own in models]
