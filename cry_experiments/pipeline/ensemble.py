"""A model that answers with the mean of other models' probabilities, or of their numbers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.feature_spec import JointSpec
from cry_experiments.evaluation.task import without_tuning
from cry_experiments.models.base import Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Predictor, Unprocessed
from feature_store.errors import InputError

ENSEMBLE = "ensemble"


class Ensemble(Model):
    """Its weights are its members' predictors, and the spec that hands each of them its features."""

    frames = ENSEMBLE

    @classmethod
    def names(cls) -> list[str]:
        return []

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        raise InputError("An ensemble is made of trained runs, with `cry ensemble`.")

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        members, rows = weights["members"], np.arange(len(features))
        answers = [
            own.answers(weights["spec"].member_features(number, features), rows) for number, own in enumerate(members)
        ]
        columns = list(members[0].task.columns)
        mean = np.mean([own[columns or ["label"]] for own in answers], axis=0)
        return np.log(mean.clip(min=1e-300)) if columns else mean

    def save_weights(self, weights: Weights, folder: Path) -> None:
        """Each member is stored as a pipeline of its own."""


def make_ensemble(spec: JointSpec, members: Sequence[Predictor]) -> Predictor:
    plain = [replace(member, task=without_tuning(member.task)) for member in members]
    return Predictor(Ensemble(), Unprocessed(), {"spec": spec, "members": plain}, plain[0].task)
