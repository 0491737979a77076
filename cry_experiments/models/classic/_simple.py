"""The simplest models, whose weights are the training rows or their statistics. `majority` needs no scikit-learn."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights, vote_logits


class Majority(Model):
    """The baseline, which ignores the features: always the commonest class in training, or the mean."""

    name: ClassVar[str] = "majority"
    tasks = BOTH_TASKS

    class_weight: Literal["none"] = "none"

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        if data.train.values is not None:
            return {"mean": np.average(data.train.values, weights=data.train.weights, keepdims=True)}
        counts = data.train.weighted_counts()
        return {"shares": counts / counts.sum()}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        answer = weights["mean"] if "mean" in weights else np.log(weights["shares"])
        return np.tile(answer, (len(features), 1))


class Knn(Model):
    """A vote of the nearest training rows, weighted by class. Its weights are those rows themselves."""

    name: ClassVar[str] = "knn"
    requirements = ("scikit-learn",)
    search_space: ClassVar = {
        "neighbours": Range(low=1, high=50, log=True),
        "metric": ["euclidean", "manhattan", "cosine"],
        "clip": Range(low=1, high=5),
    }

    neighbours: PositiveInt = 7
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean"

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows = data.train.resampled()  # however little they weighed, one subject's many rows would be all the nearest
        return {"rows": rows.features, "votes": np.diag(data.class_weights)[rows.labels]}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        from sklearn.neighbors import NearestNeighbors

        count = min(self.neighbours, len(weights["rows"]))
        search = NearestNeighbors(n_neighbors=count, metric=self.metric, algorithm="brute").fit(weights["rows"])
        votes = weights["votes"][search.kneighbors(features, return_distance=False)]

        # The nearer neighbour breaks a tie, which would otherwise go to the class that comes first.
        tie_break = 1 - 1e-6 * np.arange(count)
        return vote_logits(np.average(votes, axis=1, weights=tie_break))

    def load_libraries(self) -> None:
        import sklearn.neighbors  # noqa: F401


class NaiveBayes(Model):
    """scikit-learn's GaussianNB, stored as plain arrays and with softened scores."""

    name: ClassVar[str] = "naive_bayes"
    requirements = ("scikit-learn",)
    search_space: ClassVar = {"var_smoothing": Range(low=1e-4, high=1, log=True)}

    var_smoothing: float = Field(0.01, gt=0, description="The share of the largest variance that is added to all")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        from sklearn.naive_bayes import GaussianNB

        rows = data.train
        estimator = GaussianNB(var_smoothing=self.var_smoothing)
        estimator.fit(rows.features, rows.labels, sample_weight=data.sample_weight)
        return {"means": estimator.theta_, "variances": estimator.var_.clip(1e-30), "priors": estimator.class_prior_}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        means = weights["means"].astype(np.float64)
        variances = weights["variances"]
        distances = [
            ((features - mean) ** 2 / variance).sum(axis=1) for mean, variance in zip(means, variances, strict=True)
        ]
        log_joint = np.log(weights["priors"]) - (np.log(variances).sum(axis=1) + np.column_stack(distances)) / 2
        # Thousands of features, taken as independent, would round every probability to 0 or 1 before calibration.
        return log_joint / np.sqrt(features.shape[1])

    def load_libraries(self) -> None:
        import sklearn.naive_bayes  # noqa: F401


MODELS = (Majority, Knn, NaiveBayes)
