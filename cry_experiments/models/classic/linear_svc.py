"""A linear support vector machine, one class against the rest."""

import warnings
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from cry_experiments.fit_context import FitContext, ProgressEvent
from cry_experiments.models.base import EITHER_TASK, Model, Range, TrainingData, Weights
from cry_experiments.models.classic._squared_hinge import SquaredHingeSVC


class LinearSvc(Model):
    requirements = ("scikit-learn",)
    search_space: ClassVar = {"C": Range(low=1e-5, high=1, log=True)}
    convex = True
    tasks = EITHER_TASK

    C: PositiveFloat | Literal["auto"] = Field("auto", description="auto: 1.25 over the number of features")
    solver: Literal["lbfgs", "liblinear"] = Field("lbfgs", description="liblinear: its dual solver")
    max_iter: int = Field(1000, ge=1)
    tol: float = Field(1e-4, gt=0)

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"C": 1.25 / features}

    def lengths(self, rows: int) -> tuple[int, int]:
        # With more rows than that, liblinear seldom converges on ComParE.
        return self.max_iter if rows > 3000 else min(self.max_iter, rows // 3), self.max_iter

    def shortened(self, length: int) -> Self:
        return self.changed({"max_iter": length})

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        features, labels, binary = data.train.features, data.train.labels, len(data.train.classes) == 2
        strength = self.resolved(*features.shape).get("C", self.C)
        if data.train.values is not None:
            return self._regress(features, data.train.values, strength, context)
        class_weight = dict(enumerate(data.class_weights))
        if self.solver == "liblinear":
            estimator = LinearSVC(C=strength, class_weight=class_weight, tol=self.tol, max_iter=self.max_iter)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                estimator.set_params(dual=True, random_state=context.seed).fit(features, labels)
            converged = estimator.n_iter_ < self.max_iter
        else:
            solution = np.column_stack([start["coef"], start["intercept"]])[int(binary) :] if start else None
            estimator = SquaredHingeSVC(strength, class_weight, self.tol, self.max_iter).fit(features, labels, solution)
            converged = estimator.converged_

        learnt = {"coef": estimator.coef_, "intercept": estimator.intercept_}
        weights = {
            name: np.concatenate([-rows, rows] if binary else [rows], dtype="f") for name, rows in learnt.items()
        }
        signs = 2 * np.eye(len(data.train.classes))[labels] - 1
        hinge = (1 - signs * self.logits(weights, features)).clip(min=0) ** 2
        loss = np.average(hinge.mean(axis=1), weights=data.class_weights[labels])
        context.observer(
            ProgressEvent(1, 1, {"train_loss": loss, "iterations": estimator.n_iter_, "converged": float(converged)})
        )
        return weights

    def _regress(self, features: np.ndarray, values: np.ndarray, strength: float, context: FitContext) -> Weights:
        """The same objective with a squared error in place of the squared hinge, which is ridge regression."""
        ridge = Ridge(0.5 / strength).fit(features.astype(float), values)
        context.observer(
            ProgressEvent(1, 1, {"train_loss": np.mean((ridge.predict(features) - values) ** 2) / values.var()})
        )
        return {"coef": ridge.coef_[None], "intercept": np.array([ridge.intercept_])}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return features @ weights["coef"].T + weights["intercept"]

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.abs(weights["coef"]).mean(axis=0) * features.std(axis=0)


MODEL = LinearSvc
