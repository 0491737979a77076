"""Classification by the k nearest neighbours."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt
from sklearn.neighbors import NearestNeighbors

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Model, Range, TrainingData, Weights, vote_logits


class Knn(Model):
    """A vote of the nearest training rows, weighted by class. Its weights are those rows themselves."""

    requirements = ("scikit-learn",)
    search_space: ClassVar = {
        "neighbours": Range(low=1, high=50, log=True),
        "metric": ["euclidean", "manhattan", "cosine"],
        "clip": Range(low=1, high=5),
    }

    neighbours: PositiveInt = 7
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean"

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        return {"rows": data.train.features, "votes": np.diag(data.class_weights)[data.train.labels]}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        count = min(self.neighbours, len(weights["rows"]))
        search = NearestNeighbors(n_neighbors=count, metric=self.metric, algorithm="brute").fit(weights["rows"])
        votes = weights["votes"][search.kneighbors(features, return_distance=False)]

        # The nearer neighbour breaks a tie, which would otherwise go to the class that comes first.
        tie_break = 1 - 1e-6 * np.arange(count)
        return vote_logits(np.average(votes, axis=1, weights=tie_break))


MODEL = Knn
