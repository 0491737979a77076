"""A linear support vector machine, one class against the rest."""

import warnings
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights
from cry_experiments.models.linear_solvers import Solution, fit_ridge, iterate_solutions, signs_and_costs

_MAX_QUICK_VALUES = 10**7
_MAX_ROWS_TO_CONVERGE = 3000
"""With more rows than this, liblinear seldom converges on ComParE."""


class LinearSvc(Model):
    """scikit-learn's LinearSVC, by default with a faster solver. In a regression it is ridge regression."""

    tasks = BOTH_TASKS
    search_space: ClassVar = {"C": Range(low=1e-5, high=1, log=True)}
    convex = True

    C: PositiveFloat | Literal["auto"] = Field("auto", description="auto: 1.25 over the number of features")
    solver: Literal["lbfgs", "liblinear"] = Field("lbfgs", description="liblinear: its dual solver")
    max_iter: int = Field(1000, ge=1)
    tol: float = Field(1e-4, gt=0)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        strength = self.resolved(*data.train.features.shape).get("C", self.C)
        if data.train.values is not None:
            return self._fit_regression(data.train, data.train.values, strength, context)

        signs, costs = signs_and_costs(data.train.labels, data.class_weights, strength)
        if data.train.weights is not None:
            costs = costs * data.train.weights
        if self.solver == "liblinear":
            solution, iterations = self._solve_by_liblinear(data, strength, context.seed)
            last_step = 1
        else:
            solution, iterations = self._solve_by_lbfgs(data, signs, costs, start, context)
            last_step = max(iterations, 1)
        metrics = {
            "train_loss": _hinge_loss(solution, signs, data),
            "iterations": iterations,
            "converged": float(solution.converged),
        }
        context.observer(ProgressEvent(last_step, last_step, metrics))

        weights = solution.weights
        if len(signs) == 1:  # two classes are one problem, and each gets a row
            weights = np.vstack([-weights, weights])
        return {"coef": weights[:, :-1].astype(np.float32), "intercept": weights[:, -1].astype(np.float32)}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return features @ weights["coef"].T + weights["intercept"]

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.abs(weights["coef"]).mean(axis=0) * features.std(axis=0)

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"C": 1.25 / features}

    def is_quick(self, values: int) -> bool:
        return values < _MAX_QUICK_VALUES and self.solver == "lbfgs" and self.select in ("none", "anova")

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        likely = self.max_iter if rows > _MAX_ROWS_TO_CONVERGE else min(self.max_iter, rows // 3)
        return likely, self.max_iter

    def with_iterations(self, iterations: int) -> Self:
        return self.changed({"max_iter": iterations})

    def load_libraries(self) -> None:
        if self.solver == "liblinear":
            import sklearn.svm  # noqa: F401

    def _solve_by_lbfgs(
        self, data: TrainingData, signs: np.ndarray, costs: np.ndarray, start: Weights | None, context: FitContext
    ) -> tuple[Solution, int]:
        """Return the solution and the number of iterations. Report the loss after each but the last."""
        initial = None
        if start:
            initial = np.column_stack([start["coef"], start["intercept"]])
            if len(signs) == 1:  # the first class's row is only the negative of the second's
                initial = initial[1:]

        for iteration, solution in enumerate(iterate_solutions(data.train.features, signs, costs, self.tol, initial)):
            if solution.converged or iteration == self.max_iter:
                break
            if iteration > 0:
                metrics = {"train_loss": _hinge_loss(solution, signs, data)}
                context.observer(ProgressEvent(iteration, self.max_iter, metrics))
        return solution, iteration

    def _solve_by_liblinear(self, data: TrainingData, strength: float, seed: int) -> tuple[Solution, int]:
        """Return the solution and the number of iterations."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        svm = LinearSVC(
            C=strength,
            class_weight=dict(enumerate(data.class_weights)),
            dual=True,
            tol=self.tol,
            max_iter=self.max_iter,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(data.train.features, data.train.labels, data.train.weights)
        solution = Solution(
            weights=np.column_stack([svm.coef_, svm.intercept_]),
            scores=svm.decision_function(data.train.features).T,
            converged=svm.n_iter_ < self.max_iter,
        )
        return solution, svm.n_iter_

    def _fit_regression(self, rows: Rows, values: np.ndarray, strength: float, context: FitContext) -> Weights:
        """Fit the same objective with a squared error in place of the squared hinge, which is ridge regression."""
        coef, intercept = fit_ridge(rows.features, values[:, None], 0.5 / strength, rows.weights)
        weights = {"coef": coef.T, "intercept": intercept}
        errors = self.logits(weights, rows.features)[:, 0] - values
        context.observer(ProgressEvent(1, 1, {"train_loss": np.mean(errors**2) / values.var()}))
        return weights


MODEL = LinearSvc


def _hinge_loss(solution: Solution, signs: np.ndarray, data: TrainingData) -> float:
    squared_hinge = (1 - signs * solution.scores).clip(min=0) ** 2
    return np.average(squared_hinge.mean(axis=0), weights=data.sample_weight)
