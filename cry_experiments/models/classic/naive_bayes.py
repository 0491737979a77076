"""Gaussian naive Bayes."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from sklearn.naive_bayes import GaussianNB

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Model, Range, TrainingData, Weights


class NaiveBayes(Model):
    """scikit-learn's GaussianNB, stored as plain arrays and with softened scores."""

    requirements = ("scikit-learn",)
    search_space: ClassVar = {"var_smoothing": Range(low=1e-4, high=1, log=True)}

    var_smoothing: float = Field(0.01, gt=0, description="The share of the largest variance that is added to all")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows = data.train
        estimator = GaussianNB(var_smoothing=self.var_smoothing)
        estimator.fit(rows.features, rows.labels, sample_weight=data.class_weights[rows.labels])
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


MODEL = NaiveBayes
