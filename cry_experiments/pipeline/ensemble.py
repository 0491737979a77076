"""The model `ensemble`, which answers with the mean of other models' probabilities, or of their numbers.

A model is named after its file, so this one has a file to itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.feature_spec import JointSpec
from cry_experiments.evaluation.task import without_tuning
from cry_experiments.models.base import Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Passthrough, Predictor
from feature_store.errors import InputError

ENSEMBLE = "ensemble"


def make_ensemble(spec: JointSpec, members: Sequence[Predictor]) -> Predictor:
    """Return the predictor that averages these members, without any thresholds that they have."""
    members = [replace(member, task=without_tuning(member.task)) for member in members]
    return Predictor(Ensemble(), Passthrough(), {"spec": spec, "members": members}, members[0].task)


class Ensemble(Model):
    """A model whose weights are its members' predictors, and the spec that hands each of them its features."""

    frames = ENSEMBLE  # like a model of frames, it gets no preprocessing

    @classmethod
    def names(cls) -> list[str]:
        return []

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        raise InputError("An ensemble is made of trained runs, with `cry ensemble`.")

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        spec: JointSpec = weights["spec"]
        members: list[Predictor] = weights["members"]
        rows = np.arange(len(features))
        answers = [
            member.answers(spec.member_features(number, features), rows) for number, member in enumerate(members)
        ]

        probability_columns = list(members[0].task.columns)
        if not probability_columns:
            return np.mean([table[["label"]] for table in answers], axis=0)
        probabilities = np.mean([table[probability_columns] for table in answers], axis=0)
        return np.log(probabilities.clip(min=1e-300))

    def save_weights(self, weights: Weights, folder: Path) -> None:
        """Save nothing, because each member is stored as a separate pipeline."""
