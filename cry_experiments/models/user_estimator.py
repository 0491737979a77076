"""The user's own scikit-learn estimator or pipeline. Its parameters are settings, like those of any model."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from cry_experiments.config import normalise_keys
from cry_experiments.models.base import Range
from cry_experiments.models.scikit_learn import ScikitLearnModel
from feature_store.errors import InputError

_USUAL_SPANS = {
    **dict.fromkeys(("C", "alpha", "gamma", "var_smoothing"), (1e-3, 100)),
    **dict.fromkeys(("learning_rate", "learning_rate_init"), (0.1, 3)),
    **dict.fromkeys(("n_neighbors", "min_samples_leaf"), (0.2, 8)),
    **dict.fromkeys(("n_components", "k", "max_depth"), (0.25, 1.5)),
}
"""What a sweep tries unless it is given a search space: so many times the estimator's own value."""


class UserEstimator(ScikitLearnModel):
    clip: float = Field(0, ge=0)

    _name: str = ""
    _template: Any = None
    """None once it has been stored, as it is then fitted."""

    @classmethod
    def of(cls, source: Any, name: str | None = None) -> Self:
        """`source` is an estimator, or a class or function that makes one."""
        try:
            template = clone(source() if isinstance(source, type) or not hasattr(source, "fit") else source)
            template.predict  # noqa: B018
        except Exception as error:
            raise InputError(
                f"{name or repr(source)} is no scikit-learn estimator, nor a function that makes one "
                f"({type(error).__name__}: {error})."
            ) from error
        steps = (
            [step for _, step in template.steps if hasattr(step, "fit")]
            if isinstance(template, Pipeline)
            else [template]
        )
        return cls.named(name or "+".join(type(step).__name__ for step in steps), template)

    @classmethod
    def named(cls, name: str, template: Any = None, settings: Mapping[str, Any] | None = None) -> Self:
        model = cls.parse({key: value for key, value in (settings or {}).items() if key in cls.names()})
        model._name, model._template = name, template
        return model

    @property
    def name(self) -> str:
        return self._name

    @property
    def short_name(self) -> str:
        return self._name.replace("\\", "/").rpartition("/")[2]

    @property
    def _parameters(self) -> dict[str, Any]:
        """Those of the estimator that are plain values, and that no common setting hides."""
        found = {} if self._template is None else self._template.get_params()
        plain = {name: value for name, value in found.items() if isinstance(value, bool | int | float | str | None)}
        return {name: value for name, value in plain.items() if name not in self.names() and value == value}

    @model_serializer(mode="wrap")
    def _own_settings(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return serialise(self) | self._parameters

    def changed(self, values: Mapping[str, Any]) -> Self:
        values, parameters = normalise_keys(values, self.settings), self._parameters
        own = {name: _typed(value, parameters[name]) for name, value in values.items() if name in parameters}
        return self.named(self._name, clone(self._template).set_params(**own), self.settings | values)

    def supports(self, task: str) -> bool:
        try:
            return is_regressor(self._template) == (task == "regression")
        except AttributeError:  # it has no tags to say which it is
            return True

    def get_search_space(self) -> Mapping[str, Range | list[Any]]:
        space = {}
        for name, value in self._parameters.items():
            if (span := _USUAL_SPANS.get(name.rpartition("__")[2])) and isinstance(value, int | float) and value > 0:
                counts = isinstance(value, int) and span[1] < 100
                low, high = (max(round(value * end), 1) if counts else value * end for end in span)
                space[name] = Range(
                    low=low, high=min(high, 0.999) if "n_comp" in name and value < 1 else high, log=True
                )
        return space

    def estimator(self, n_features: int) -> Any:
        return clone(self._template)


def _typed(value: Any, present: Any) -> Any:
    """Reads the text of a command line or a config file. A whole number stays one unless the parameter is a float."""
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.capitalize() if value.lower() in ("true", "false", "none") else value)
    is_whole = isinstance(value, float) and value.is_integer() and not isinstance(present, float)
    return int(value) if is_whole else value
