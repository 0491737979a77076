"""A linear support vector machine, one class against the rest."""

import warnings
from typing import ClassVar

import numpy as np
from pydantic import Field
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from cry_experiments.corpus.rows import Epoch, Job
from cry_experiments.models._base import Model, Range, Task, Weights


class LinearSvc(Model):
    requirements = ("scikit-learn",)
    search_space: ClassVar = {"C": Range(low=1e-5, high=0.1, log=True), "clip": Range(low=1, high=5)}

    C: float = Field(1e-4, gt=0)
    max_iter: int = Field(1000, ge=1)
    tol: float = Field(1e-4, gt=0)

    def fit(self, task: Task, job: Job, start: Weights | None = None) -> Weights:
        estimator = LinearSVC(
            C=self.C,
            max_iter=self.max_iter,
            tol=self.tol,
            class_weight=dict(enumerate(task.class_weights)),
            random_state=job.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(task.train.features, task.train.labels)
        weights = {"coef": estimator.coef_, "intercept": estimator.intercept_}
        if len(task.train.classes) == 2:
            weights = {name: np.concatenate([-values, values]) for name, values in weights.items()}
        signs = 2 * np.eye(len(task.train.classes))[task.train.labels] - 1
        hinge = (1 - signs * self.logits(weights, task.train.features)).clip(min=0) ** 2
        loss = np.average(hinge.mean(axis=1), weights=task.class_weights[task.train.labels])
        converged = estimator.n_iter_ < self.max_iter
        job.observer(Epoch(1, 1, {"train_loss": loss, "iterations": estimator.n_iter_, "converged": float(converged)}))
        return weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return features @ weights["coef"].T + weights["intercept"]

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.abs(weights["coef"]).mean(axis=0) * features.std(axis=0)


MODEL = LinearSvc
