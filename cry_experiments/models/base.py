"""The interface that every model has, and the types that it takes and returns."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator
from safetensors.numpy import load_file, save

from cry_experiments.common.progress import FitContext
from cry_experiments.config import Settings
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write

Weights = dict[str, Any]
"""All that a model learns: plain arrays, which will open in any later release, or else a fitted estimator."""

BOTH_TASKS = ("classification", "regression")

PREPROCESSING_SETTINGS = ("scale", "clip", *Selection.model_fields)
"""The settings that only a model of one row for each clip has."""

RECIPE_VALIDATION_SHARE = 0.1
"""The share of training subjects on which a model's defaults are compared with its rivals."""

_MCGP_SETTINGS = [name for name in Selection.model_fields if name.startswith("mcgp_")]
_WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class TrainingData:
    """Preprocessed rows to learn from."""

    train: Rows
    validation: Rows | None
    """The rows of other subjects, if the model has a `holdout_share`."""
    class_weights: np.ndarray
    """A weight for each of `train.classes`."""

    @property
    def sample_weight(self) -> np.ndarray:
        """Each training row's weight in the loss. With it, classes count as they should, and so do subjects."""
        return self.train.sample_weight(self.class_weights)

    def resampled(self) -> Self:
        """Return the data with as many training rows of each subject, for a model that can only weight classes."""
        return replace(self, train=self.train.resampled())


class Range(Settings):
    """The values between which a sweep tunes a setting. They are whole numbers if the setting's are."""

    low: float
    high: float
    log: bool = False


SearchSpace = Mapping[str, Range | list[Any]]
"""For each setting that a sweep tunes, its range or its choices."""


class Model(Selection):
    """A model's settings and its code. It has no state: `fit` returns weights, and the other methods take them.

    The pydantic fields are the settings, and the class variables describe the model to sweeps and to storage.
    A subclass must define `fit` and `logits`. Everything else has a default.
    """

    requirements: ClassVar[tuple[str, ...]] = ()
    """The packages that it is built on, for a stored model to list."""

    tasks: ClassVar[tuple[str, ...]] = ("classification",)

    frames: ClassVar[str | None] = None
    """Its default feature set, if it takes frames. Its rows are then clips that `np.asarray` reads, unprocessed."""

    search_space: ClassVar[SearchSpace] = {}

    starting_points: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Good and different settings for a sweep to try first. A model lists them if most of its space is poor."""

    adaptive: ClassVar[tuple[str, ...]] = ()
    """The settings that are `auto` unless they are given, so that one of the `rivals` may replace their defaults."""

    convex: ClassVar[bool] = False
    """Whether any starting weights lead to the same solution, so that a sweep may start from its last."""

    class_weight: Literal["balanced", "none"] = "balanced"
    scale: Literal["standard", "unit", "none"] = "standard"
    clip: float = Field(
        3, ge=0, description="Standardised features are clipped at this many deviations; 0 for no limit"
    )

    # Fitting and predicting

    @abstractmethod
    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        """Learn from the rows and return the weights. A model that can begin from earlier weights uses `start`."""

    @abstractmethod
    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """Return a score for each row and class, whose softmax is the probabilities.

        In a regression, the one column is the predicted number.
        """

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray | None:
        """Return how far each feature moves the scores of these rows, or None if the model can't tell."""
        return None

    @property
    def learns_masks(self) -> bool:
        """Whether `masks` differ enough between features to be worth showing."""
        return False

    def masks(self, weights: Weights, features: np.ndarray) -> list[np.ndarray]:
        """Return, for each decision step, the share of its attention that each row's features get."""
        return []

    def supports(self, task: str) -> bool:
        """Return whether it can do this task: classification or regression."""
        return task in self.tasks

    def save_weights(self, weights: Weights, folder: Path) -> None:
        """Write the weights into a folder, without pickle."""
        save_arrays(weights, folder / _WEIGHTS_FILE)

    def load_weights(self, folder: Path) -> Weights:
        return load_file(folder / _WEIGHTS_FILE)

    # Its name and settings

    @property
    def name(self) -> str:
        """The name that `load_model` takes. It is that of the model's file, unless several models share that."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def short_name(self) -> str:
        """The name to show, without any folder."""
        return self.name

    @classmethod
    def names(cls) -> list[str]:
        if cls.frames:
            return [name for name in cls.model_fields if name not in PREPROCESSING_SETTINGS]
        return list(cls.model_fields)

    @property
    def settings(self) -> dict[str, Any]:
        """All of its settings, as JSON holds them."""
        return self.model_dump(mode="json")

    @property
    def active_settings(self) -> dict[str, Any]:
        """Its settings, without those of a selector or a schedule that isn't in use."""
        settings = self.settings
        return {name: value for name, value in settings.items() if _is_active(name, settings)}

    def flat_settings(self, names: Iterable[str]) -> dict[str, Any]:
        """Return these settings as numbers and words, with commas between the values of a list."""
        settings = self.model_dump()
        flat = {}
        for name in names:
            value = settings[name]
            flat[name] = ",".join(map(str, value)) if isinstance(value, tuple) else value
        return flat

    def get_search_space(self) -> SearchSpace:
        """Return what a sweep tunes. A model overrides this if its space depends on its settings."""
        return self.search_space

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        """Return this model with other settings, for training its stored weights further."""
        raise InputError(
            f"A {self.name} can't be trained further, as an mlp, tabnet or cnn can. Leave out --from-model."
        )

    def with_pinned_weights(self) -> Self:
        """Return this model with the revision of whatever it will download, so that its settings repeat the run."""
        return self

    # Settings that a formula decides

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        """Return what `auto` stands for with so many training rows and features, for each setting that takes it."""
        return {}

    def resolved(self, rows: int, features: int) -> dict[str, Any]:
        """Return the values of `automatic` for those settings that are `auto` in this model."""
        return {name: value for name, value in self.automatic(rows, features).items() if getattr(self, name) == "auto"}

    # Settings that validation decides

    @property
    def unset_settings(self) -> list[str]:
        """The adaptive settings that were not given. They are written as `auto`, and read as their defaults."""
        return [name for name in self.adaptive if name not in self.model_fields_set]

    def with_recipe(self, recipe: Mapping[str, Any] | None = None) -> Self:
        """Return this model with a value for each unset setting: that of the recipe, or else the default."""
        if not self.unset_settings:
            return self
        recipe = recipe or {}
        return self.changed({name: recipe.get(name, getattr(self, name)) for name in self.unset_settings})

    def rivals(self, rows: int, features: int) -> dict[str, Self]:
        """Return this model under each recipe that may beat the defaults on so many training rows and features."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _read_auto_as_unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in cls.adaptive or value != "auto"}

    @model_serializer(mode="wrap")
    def _serialise_settings(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        names = self.names()
        settings = {name: value for name, value in serialise(self).items() if name in names}
        for name in self.unset_settings:
            if name in settings:
                settings[name] = "auto"
        return settings

    # What a fit needs, and what it costs

    @property
    def holdout_share(self) -> float:
        """The share of training subjects to set aside as `TrainingData.validation`."""
        return 0

    @property
    def preprocessing_key(self) -> tuple[object, ...]:
        """The settings that decide how rows are preprocessed. Models with one key can share a preprocessor."""
        names = list(PREPROCESSING_SETTINGS)
        if self.select == "none":
            names.remove("keep")
        return self.holdout_share, *(getattr(self, name) for name in names)

    def device(self, asked: str) -> str:
        """Return the device that it will train on, given `--device`."""
        return "cpu"

    def with_scoring_device(self, device: str) -> Self:
        """Return this model, set to score on the device that it has trained on if that is worth the transfer."""
        return self

    def load_libraries(self) -> None:
        """Import what only training needs, so that forked workers have it and a fit's time doesn't include it."""

    def is_quick(self, values: int) -> bool:
        """Return whether a fit on a table of so many values takes far less time than starting Python does."""
        return False

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        """Return how many epochs or iterations a fit on so many rows is likely to take, and the most that it may."""
        return 1, 1

    def with_iterations(self, iterations: int) -> Self:
        """Return this model limited to so many epochs or iterations, if it has any."""
        return self


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Write named arrays as a safetensors file, whole or not at all."""
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(contiguous))


def vote_logits(votes: np.ndarray) -> np.ndarray:
    """Turn each row's votes for the classes into logits. No class is ruled out, so that calibration can soften them."""
    return np.log(votes / votes.sum(axis=1, keepdims=True) + 1e-3)


def _is_active(name: str, settings: Mapping[str, Any]) -> bool:
    """Return whether a setting has any effect, given the others."""
    if name == "keep":
        return settings.get("select") not in ("none", "ps")
    if name in _MCGP_SETTINGS:
        return settings.get("select") == "ps_mcgp"
    if name in ("decay", "decay_epochs"):
        return settings.get("schedule") == "step"
    if name == "monitor":
        return bool(settings.get("patience"))
    return True
