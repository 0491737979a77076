"""The interface that every model has."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from cry_experiments.config import Settings
from cry_experiments.fit_context import FitContext
from cry_experiments.rows import Rows
from cry_experiments.selection import Selection
from feature_store.errors import InputError

Weights = dict[str, np.ndarray]
"""All that a model learns. Plain arrays cross processes, and are stored without pickle."""

PREPROCESSING = ("scale", "clip", *Selection.model_fields)
"""The settings that only a model of one row for each clip has."""


@dataclass(frozen=True)
class TrainingData:
    """Preprocessed rows to learn from."""

    train: Rows
    validation: Rows | None
    class_weights: np.ndarray


class Range(Settings):
    low: float
    high: float
    log: bool = False


class Model(Selection):
    """A model's settings and its code. It has no state: `fit` returns weights, and the other methods take them."""

    requirements: ClassVar[tuple[str, ...]] = ()
    """The packages that this file imports, for a stored model to list."""

    search_space: ClassVar[Mapping[str, Range | list[Any]]] = {}
    """For each setting that a sweep tunes, its range or its choices."""

    frames: ClassVar[str | None] = None
    """Its default feature set, if it takes frames. Its rows are then clips that `np.asarray` reads, unprocessed."""

    convex: ClassVar[bool] = False
    """Whether any starting weights lead to the same solution, so that a sweep may start from its last."""

    class_weight: Literal["balanced", "none"] = "balanced"
    scale: Literal["standard", "unit", "none"] = "standard"
    clip: float = Field(
        3, ge=0, description="Standardised features are clipped at this many deviations; 0 for no limit"
    )

    @classmethod
    def names(cls) -> list[str]:
        return [name for name in cls.model_fields if not (cls.frames and name in PREPROCESSING)]

    @model_serializer(mode="wrap")
    def _own_settings(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        names = self.names()
        return {name: value for name, value in serialise(self).items() if name in names}

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def share_to_validate(self) -> float:
        """The share of training subjects to set aside as `Task.validation`."""
        return 0

    @property
    def preparation(self) -> tuple[object, ...]:
        """The settings that decide how rows are preprocessed."""
        unused = ("keep",) if self.select == "none" else ()
        return self.share_to_validate, *(getattr(self, name) for name in PREPROCESSING if name not in unused)

    def device(self, asked: str) -> str:
        """Where it will train, given `--device`."""
        return "cpu"

    def with_pinned_weights(self) -> Self:
        """With the revision of whatever it will download, so that its settings repeat the run."""
        return self

    def scoring_on(self, device: str) -> Self:
        """This model, scoring on the device that it has trained on if that is worth the transfer."""
        return self

    def load_libraries(self) -> None:
        """Imports what only training needs, so that a fit's time doesn't include it."""

    def continued(self, settings: Mapping[str, Any]) -> Self:
        """This model with other settings, for training its stored weights further."""
        raise InputError(
            f"A {self.name} can't be trained further, as an mlp, tabnet or cnn can. Leave out --from-model."
        )

    def lengths(self, rows: int) -> tuple[int, int]:
        """How many epochs or iterations a fit on so many rows is likely to take, and the most that it may."""
        return 1, 1

    def shortened(self, length: int) -> Self:
        return self

    @abstractmethod
    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights: ...

    @abstractmethod
    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """A score for each row and class, whose softmax is the probabilities."""

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray | None:
        """How far each feature moves the scores of these rows, if the model can tell."""
        return None


def vote_logits(votes: np.ndarray) -> np.ndarray:
    """Logits for a model that gives each class a share. No class is ruled out, so that calibration can soften them."""
    return np.log(votes / votes.sum(axis=1, keepdims=True) + 1e-3)
