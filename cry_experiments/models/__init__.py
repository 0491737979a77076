"""The models, and how one is found by its name.

Each public file in `classic` and `neural` defines `MODEL`, and its name is the one that `cry train` takes. Small models
of one kind share a file instead. Only a model's file is imported, so that it doesn't pay for the libraries of the rest.
`base.py` has the interface.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from cry_experiments.config import match_name
from cry_experiments.models.base import Model
from feature_store.errors import unknown_name_error
from feature_store.runtime import user_code

ENTRY_POINTS = "cry_experiments.models"
"""The group under which an installed package adds models."""

_PACKAGES = [f"{__name__}.classic", f"{__name__}.neural"]
_SHARED_FILES = {
    "classic._simple": ("majority", "knn", "naive_bayes"),
    "classic._trees": ("tree", "random_subspace"),
    "classic._estimators": ("logistic", "rbf_svc", "random_forest", "boosting"),
    "speaker": ("gmm_ubm", "fisher_vector", "ivector"),
}
"""The files that define several `MODELS`, with the `name` of each."""


def model_names() -> list[str]:
    """Return the names of the built-in models."""
    return sorted(_find_modules())


def load_model(model: Any, settings: Mapping[str, Any]) -> Model:
    """Return a model with these settings.

    `model` is a built-in or installed model's name, the user's `file.py:name`, or a scikit-learn estimator.
    """
    if not isinstance(model, str):
        return _wrap_estimator(model, None, settings)
    if ":" in model:
        return _wrap_estimator(user_code.import_object(model), user_code.make_absolute(model), settings)

    modules = _find_modules()
    if model in modules:
        module = import_module(modules[model])
        if hasattr(module, "MODEL"):
            return module.MODEL.parse(settings)
        return next(shared for shared in module.MODELS if shared.name == model).parse(settings)

    installed = user_code.installed_entry_points(ENTRY_POINTS)
    if model not in installed:
        raise unknown_name_error("model", model, [*modules, *installed])
    return _wrap_estimator(installed[model].load(), user_code.make_absolute(model), settings)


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


def _find_modules() -> dict[str, str]:
    """Return the module of each built-in model, by the model's name, without importing any."""
    modules = {name: f"{package}.{name}" for package in _PACKAGES for name in user_code.plugin_names(package)}
    for file, names in _SHARED_FILES.items():
        modules |= dict.fromkeys(names, f"{__name__}.{file}")
    return modules


def _wrap_estimator(source: Any, name: str | None, settings: Mapping[str, Any]) -> Model:
    from cry_experiments.models.user_estimator import UserEstimator  # it imports scikit-learn, which is slow

    return UserEstimator.of(source, name).changed(settings)
