"""The user's own scikit-learn estimator or pipeline. Its parameters are settings, like those of any model."""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from cry_experiments.config import normalise_keys
from cry_experiments.models.base import Range, SearchSpace
from cry_experiments.models.scikit_learn import ScikitLearnModel
from feature_store.errors import InputError

_PENALTIES_AND_WIDTHS = ("C", "alpha", "gamma", "var_smoothing")
"""The range of one of these holds fractions, even if its value is a whole number."""

_SEARCH_FACTORS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_PENALTIES_AND_WIDTHS, (1e-3, 100)),
    **dict.fromkeys(("learning_rate", "learning_rate_init"), (0.1, 3)),
    **dict.fromkeys(("n_neighbors", "min_samples_leaf"), (0.2, 8)),
    **dict.fromkeys(("n_components", "k", "max_depth"), (0.25, 1.5)),
}
"""The parameters that a sweep tunes by default, with the ends of their ranges as multiples of the given value."""


class UserEstimator(ScikitLearnModel):
    """A model that fits a clone of an estimator which the user gave."""

    clip: float = Field(0, ge=0)

    _name: str = ""
    _template: Any = None
    """The unfitted estimator. A stored model has none, as its weights hold the fitted one."""

    @classmethod
    def of(cls, source: Any, name: str | None = None) -> Self:
        """Wrap an estimator, or a class or function that makes one. By default it is named after its steps."""
        try:
            is_factory = isinstance(source, type) or not hasattr(source, "fit")
            template = clone(source() if is_factory else source)
            template.predict  # noqa: B018  (raises if it can't predict)
        except Exception as error:
            raise InputError(
                f"{name or repr(source)} is no scikit-learn estimator, nor a function that makes one "
                f"({type(error).__name__}: {error})."
            ) from error
        return cls.named(name or _name_after_steps(template), template)

    @classmethod
    def named(cls, name: str, template: Any = None, settings: Mapping[str, Any] | None = None) -> Self:
        """Make the model from its parts. Of `settings`, it takes only those that every model has."""
        model = cls.parse({key: value for key, value in (settings or {}).items() if key in cls.names()})
        model._name = name
        model._template = template
        return model

    @property
    def name(self) -> str:
        return self._name

    @property
    def short_name(self) -> str:
        return self._name.replace("\\", "/").rpartition("/")[2]

    def estimator(self, n_features: int) -> Any:
        return clone(self._template)

    def changed(self, values: Mapping[str, Any]) -> Self:
        values = normalise_keys(values, self.settings)
        current = self._parameters
        parameters = {name: _parse_value(value, current[name]) for name, value in values.items() if name in current}
        template = clone(self._template).set_params(**parameters)
        return self.named(self._name, template, self.settings | values)

    def supports(self, task: str) -> bool:
        try:
            return is_regressor(self._template) == (task == "regression")
        except AttributeError:  # it has no tags to say which it is
            return True

    def get_search_space(self) -> SearchSpace:
        space = {}
        for name, value in self._parameters.items():
            parameter = name.rpartition("__")[2]  # without the names of a pipeline's steps
            if parameter in _SEARCH_FACTORS and isinstance(value, int | float) and value > 0:
                space[name] = _range_around(parameter, value)
        return space

    @property
    def _parameters(self) -> dict[str, Any]:
        """The estimator's parameters that are plain values, and that no common setting hides."""
        if self._template is None:
            return {}
        common = self.names()
        return {
            name: value
            for name, value in self._template.get_params().items()
            if name not in common and _is_plain(value)
        }

    @model_serializer(mode="wrap")
    def _serialise_settings(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return serialise(self) | self._parameters


def _name_after_steps(estimator: Any) -> str:
    if not isinstance(estimator, Pipeline):
        return type(estimator).__name__
    return "+".join(type(step).__name__ for _, step in estimator.steps if hasattr(step, "fit"))


def _is_plain(value: object) -> bool:
    if isinstance(value, float):
        return not math.isnan(value)
    return isinstance(value, bool | int | str | None)


def _range_around(parameter: str, value: float) -> Range:
    low, high = (value * factor for factor in _SEARCH_FACTORS[parameter])
    if isinstance(value, int) and parameter not in _PENALTIES_AND_WIDTHS:
        low = max(round(low), 1)
        high = max(round(high), 1)
    if parameter == "n_components" and value < 1:  # it is a share of the variance
        high = min(high, 0.999)
    return Range(low=low, high=high, log=True)


def _parse_value(value: Any, current: Any) -> Any:
    """Read the text of a command line or a config file. A whole number stays one unless the parameter is a float."""
    if isinstance(value, str):
        literal = value.capitalize() if value.lower() in ("true", "false", "none") else value
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(literal)
    if isinstance(value, float) and value.is_integer() and not isinstance(current, float):
        return int(value)
    return value
