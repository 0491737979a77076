"""The models, and how one is found by its name.

Each public file in `classic`, `neural` and `speaker` defines `MODEL`, and its name is the one that `cry train` takes.
Only that file is imported, so no model pays for another's libraries. `base.py` has the interface.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from cry_experiments.config import match_name
from cry_experiments.models.base import Model
from feature_store.errors import unknown_name_error
from feature_store.runtime import user_code
from feature_store.runtime.user_code import installed_entry_points, load_plugin, plugin_names

ENTRY_POINTS = "cry_experiments.models"
"""The group under which an installed package adds models."""

_PACKAGES = [f"{__name__}.classic", f"{__name__}.neural", f"{__name__}.speaker"]


def model_names() -> list[str]:
    """Return the names of the built-in models."""
    return sorted(name for package in _PACKAGES for name in plugin_names(package))


def load_model(model: Any, settings: Mapping[str, Any]) -> Model:
    """Return a model with these settings.

    `model` is a built-in or installed model's name, the user's `file.py:name`, or a scikit-learn estimator.
    """
    if not isinstance(model, str):
        return _wrap_estimator(model, None, settings)
    if ":" in model:
        return _wrap_estimator(user_code.import_object(model), user_code.make_absolute(model), settings)
    if model not in model_names() and model in installed_entry_points(ENTRY_POINTS):
        source = installed_entry_points(ENTRY_POINTS)[model].load()
        return _wrap_estimator(source, user_code.make_absolute(model), settings)
    return load_plugin(_PACKAGES, "model", model, ENTRY_POINTS).MODEL.parse(settings)


def with_settings(models: Sequence[Model], settings: Mapping[str, Any]) -> list[Model]:
    """Give each setting to those of the models that have it, and refuse one that none of them has."""
    known = {name for model in models for name in model.settings}
    for key in settings:
        if not match_name(key, known):
            raise unknown_name_error("setting", key, known)

    changed = []
    for model in models:
        applicable = {key: value for key, value in settings.items() if match_name(key, model.settings)}
        changed.append(model.changed(applicable))
    return changed


def _wrap_estimator(source: Any, name: str | None, settings: Mapping[str, Any]) -> Model:
    from cry_experiments.models.user_estimator import UserEstimator  # it imports scikit-learn, which is slow

    return UserEstimator.of(source, name).changed(settings)
