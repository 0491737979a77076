"""The interface that every model has."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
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

PREPROCESSING_SETTINGS = ("scale", "clip", *Selection.model_fields)
"""The settings that only a model of one row for each clip has."""

RECIPE_VALIDATION_SHARE = 0.1
"""The share of training subjects on which a model's defaults are compared with its rivals."""

_APPLYING: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "keep": ("select", lambda method: method not in ("none", "ps")),
    **{
        name: ("select", lambda method: method == "ps_mcgp")
        for name in PREPROCESSING_SETTINGS
        if name.startswith("mcgp_")
    },
    **dict.fromkeys(("decay", "decay_epochs"), ("schedule", lambda schedule: schedule == "step")),
    "monitor": ("patience", bool),
}
"""For some settings, the other setting that decides whether they apply."""


@dataclass(frozen=True)
class TrainingData:
    """Preprocessed rows to learn from."""

    train: Rows
    validation: Rows | None
    class_weights: np.ndarray


BOTH_TASKS = ("classification", "regression")


class Range(Settings):
    low: float
    high: float
    log: bool = False


class Model(Selection):
    """A model's settings and its code. It has no state: `fit` returns weights, and the other methods take them."""

    requirements: ClassVar[tuple[str, ...]] = ()
    """The packages that it is built on, for a stored model to list."""

    search_space: ClassVar[Mapping[str, Range | list[Any]]] = {}
    """For each setting that a sweep tunes, its range or its choices."""

    starting_points: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Good and different settings for a sweep to try first. A model lists them if most of its space is poor."""

    adaptive: ClassVar[tuple[str, ...]] = ()
    """The settings that are `auto` unless they are given, so that one of the `rivals` may replace their defaults."""

    frames: ClassVar[str | None] = None
    """Its default feature set, if it takes frames. Its rows are then clips that `np.asarray` reads, unprocessed."""

    tasks: ClassVar[tuple[str, ...]] = ("classification",)

    convex: ClassVar[bool] = False
    """Whether any starting weights lead to the same solution, so that a sweep may start from its last."""

    class_weight: Literal["balanced", "none"] = "balanced"
    scale: Literal["standard", "unit", "none"] = "standard"
    clip: float = Field(
        3, ge=0, description="Standardised features are clipped at this many deviations; 0 for no limit"
    )

    @classmethod
    def names(cls) -> list[str]:
        return [name for name in cls.model_fields if not (cls.frames and name in PREPROCESSING_SETTINGS)]

    @model_validator(mode="before")
    @classmethod
    def _auto_is_not_given(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in cls.adaptive or value != "auto"}

    @model_serializer(mode="wrap")
    def _own_settings(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        names = self.names()
        left_open = self.unset_settings
        return {
            name: "auto" if name in left_open else value for name, value in serialise(self).items() if name in names
        }

    @property
    def unset_settings(self) -> list[str]:
        """The adaptive settings that were not given. They are written as `auto`, and read as their defaults."""
        return [name for name in self.adaptive if name not in self.model_fields_set]

    def with_recipe(self, recipe: Mapping[str, Any] | None = None) -> Self:
        """This model with a value for each open setting: that of the recipe, or else the default."""
        values = {name: (recipe or {}).get(name, getattr(self, name)) for name in self.unset_settings}
        return self.changed(values) if values else self

    def rivals(self, rows: int, features: int) -> dict[str, Self]:
        """Settled models, by name, that may beat the defaults on so many training rows and features."""
        return {}

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def short_name(self) -> str:
        return self.name

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def flat_settings(self, names: Iterable[str]) -> dict[str, Any]:
        """These settings as numbers and words, with commas between the values of a list."""
        settings = self.model_dump()
        values = {name: settings[name] for name in names}
        return {
            name: ",".join(map(str, value)) if isinstance(value, tuple) else value for name, value in values.items()
        }

    @property
    def active_settings(self) -> dict[str, Any]:
        """Leaves out those of a selector or a schedule that isn't in use."""
        settings = self.settings
        return {
            name: value
            for name, value in settings.items()
            if name not in _APPLYING or _APPLYING[name][1](settings.get(_APPLYING[name][0]))
        }

    def resolved(self, rows: int, features: int) -> dict[str, Any]:
        """The settings that are `auto`, as numbers, given how many training rows and features reach the model."""
        return {name: value for name, value in self.automatic(rows, features).items() if getattr(self, name) == "auto"}

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        """What `auto` would stand for, for each setting that may be given so."""
        return {}

    def supports(self, task: str) -> bool:
        return task in self.tasks

    def get_search_space(self) -> Mapping[str, Range | list[Any]]:
        return self.search_space

    def save_weights(self, weights: Weights, folder: Path) -> None:
        save_arrays(weights, folder / "weights.safetensors")

    def load_weights(self, folder: Path) -> Weights:
        return load_file(folder / "weights.safetensors")

    @property
    def holdout_share(self) -> float:
        """The share of training subjects to set aside as `TrainingData.validation`."""
        return 0

    @property
    def preprocessing_key(self) -> tuple[object, ...]:
        """The settings that decide how rows are preprocessed."""
        unused = ("keep",) if self.select == "none" else ()
        return self.holdout_share, *(getattr(self, name) for name in PREPROCESSING_SETTINGS if name not in unused)

    def device(self, asked: str) -> str:
        """Where it will train, given `--device`."""
        return "cpu"

    def with_pinned_weights(self) -> Self:
        """With the revision of whatever it will download, so that its settings repeat the run."""
        return self

    def with_scoring_device(self, device: str) -> Self:
        """This model, scoring on the device that it has trained on if that is worth the transfer."""
        return self

    def load_libraries(self) -> None:
        """Imports what only training needs, so that forked workers have it and a fit's time doesn't include it."""

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        """This model with other settings, for training its stored weights further."""
        raise InputError(
            f"A {self.name} can't be trained further, as an mlp, tabnet or cnn can. Leave out --from-model."
        )

    def is_quick(self, values: int) -> bool:
        """Whether a fit on a table of so many values takes far less time than starting Python does."""
        return False

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        """How many epochs or iterations a fit on so many rows is likely to take, and the most that it may."""
        return 1, 1

    def with_iterations(self, length: int) -> Self:
        return self

    @abstractmethod
    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights: ...

    @abstractmethod
    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """A score for each row and class, whose softmax is the probabilities; or the one predicted number."""

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray | None:
        """How far each feature moves the scores of these rows, if the model can tell."""
        return None

    @property
    def learns_masks(self) -> bool:
        return False

    def masks(self, weights: Weights, features: np.ndarray) -> list[np.ndarray]:
        """For each decision step, the share of its attention that each row's features get."""
        return []


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}))


def vote_logits(votes: np.ndarray) -> np.ndarray:
    """Logits for a model that gives each class a share. No class is ruled out, so that calibration can soften them."""
    return np.log(votes / votes.sum(axis=1, keepdims=True) + 1e-3)
