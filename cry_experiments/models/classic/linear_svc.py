"""A linear support vector machine, one class against the rest."""

import warnings
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights
from cry_experiments.models.classic._squared_hinge import Solution, iterate_solutions, signs_and_costs
from cry_experiments.models.ridge import fit_ridge

_VALUES_OF_A_QUICK_FIT = 10**7


class LinearSvc(Model):
    search_space: ClassVar = {"C": Range(low=1e-5, high=1, log=True)}
    convex = True
    tasks = BOTH_TASKS

    C: PositiveFloat | Literal["auto"] = Field("auto", description="auto: 1.25 over the number of features")
    solver: Literal["lbfgs", "liblinear"] = Field("lbfgs", description="liblinear: its dual solver")
    max_iter: int = Field(1000, ge=1)
    tol: float = Field(1e-4, gt=0)

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"C": 1.25 / features}

    def is_quick(self, values: int) -> bool:
        return values < _VALUES_OF_A_QUICK_FIT and self.solver == "lbfgs" and self.select in ("none", "anova")

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        # With more rows than that, liblinear seldom converges on ComParE.
        return self.max_iter if rows > 3000 else min(self.max_iter, rows // 3), self.max_iter

    def with_iterations(self, length: int) -> Self:
        return self.changed({"max_iter": length})

    def load_libraries(self) -> None:
        if self.solver == "liblinear":
            import sklearn.svm  # noqa: F401

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        strength = self.resolved(*data.train.features.shape).get("C", self.C)
        if data.train.values is not None:
            return self._regress(data.train.features, data.train.values, strength, context)
        signs, costs = signs_and_costs(data.train.labels, data.class_weights, strength)
        binary = len(signs) == 1

        def report(number: int, of: int, solution: Solution, **metrics: float) -> None:
            hinge = (1 - signs * solution.scores).clip(min=0) ** 2
            loss = np.average(hinge.mean(axis=0), weights=data.class_weights[data.train.labels])
            context.observer(ProgressEvent(number, of, {"train_loss": loss, **metrics}))

        if self.solver == "liblinear":
            iterations, solution = self._liblinear(data, strength, context.seed)
            last = 1
        else:
            first = np.column_stack([start["coef"], start["intercept"]])[int(binary) :] if start else None
            for iterations, solution in enumerate(
                iterate_solutions(data.train.features, signs, costs, self.tol, first)
            ):
                if solution.converged or iterations == self.max_iter:
                    break
                if iterations:
                    report(iterations, self.max_iter, solution)
            last = max(iterations, 1)
        report(last, last, solution, iterations=iterations, converged=float(solution.converged))
        rows = np.vstack([-solution.weights, solution.weights]) if binary else solution.weights
        return {"coef": rows[:, :-1].astype("f"), "intercept": rows[:, -1].astype("f")}

    def _liblinear(self, data: TrainingData, strength: float, seed: int) -> tuple[int, Solution]:
        """Gives the number of iterations, and where they end."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        rows, class_weight = data.train, dict(enumerate(data.class_weights))
        svm = LinearSVC(C=strength, class_weight=class_weight, tol=self.tol, max_iter=self.max_iter)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.set_params(dual=True, random_state=seed).fit(rows.features, rows.labels)
        weights, scores = np.column_stack([svm.coef_, svm.intercept_]), svm.decision_function(rows.features).T
        return svm.n_iter_, Solution(weights, scores, svm.n_iter_ < self.max_iter)

    def _regress(self, features: np.ndarray, values: np.ndarray, strength: float, context: FitContext) -> Weights:
        """The same objective with a squared error in place of the squared hinge, which is ridge regression."""
        coef, intercept = fit_ridge(features, values[:, None], 0.5 / strength)
        weights = {"coef": coef.T, "intercept": intercept}
        errors = self.logits(weights, features)[:, 0] - values
        context.observer(ProgressEvent(1, 1, {"train_loss": np.mean(errors**2) / values.var()}))
        return weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return features @ weights["coef"].T + weights["intercept"]

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.abs(weights["coef"]).mean(axis=0) * features.std(axis=0)


MODEL = LinearSvc
