"""Our solver against scikit-learn's LinearSVC with its defaults, on the standardised large table."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.large_table import large_rows
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.common.progress import FitContext
from cry_experiments.models import load_model
from cry_experiments.models.linear_solvers import iterate_solutions, signs_and_costs
from cry_experiments.training.fitting import prepare_training_data

LONGEST_WAIT = 30 * 60


@dataclass(frozen=True)
class Problem:
    """Its weights have a row for each class, or one for two classes, which ends with the intercept."""

    features: np.ndarray
    labels: np.ndarray
    class_weights: np.ndarray
    strength: float

    def ours(self, tol: float = 1e-4, max_iter: int = 1000, start: np.ndarray | None = None) -> np.ndarray:
        steps = iterate_solutions(
            self.features, *signs_and_costs(self.labels, self.class_weights, self.strength), tol, start
        )
        return deque(islice(steps, max_iter + 1), maxlen=1)[0].weights

    def stock(self, **settings: object) -> np.ndarray:
        svm = LinearSVC(C=self.strength, class_weight=dict(enumerate(self.class_weights)), **settings)
        svm.fit(self.features, self.labels)
        return np.column_stack([svm.coef_, svm.intercept_])

    def objective(self, weights: np.ndarray) -> float:
        _, costs, shortfall = self._terms(weights)
        return (weights**2).sum() / 2 + (costs * shortfall**2).sum()

    def least_possible(self, weights: np.ndarray) -> float:
        """The dual objective at the multipliers of these weights, which no solver's objective can be below."""
        signs, costs, shortfall = self._terms(weights)
        multipliers = 2 * costs * shortfall
        implied = np.column_stack([(multipliers * signs) @ self.features, (multipliers * signs).sum(axis=1)])
        return multipliers.sum() - (implied**2).sum() / 2 - (multipliers**2 / (4 * costs)).sum()

    def _terms(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        signs, costs = signs_and_costs(self.labels, self.class_weights, self.strength)
        scores = weights[:, :-1] @ self.features.T + weights[:, -1:]
        return signs, costs, (1 - signs * scores).clip(min=0)


def large_problem(data: str, strength: float) -> Problem:
    _, prepared, _ = prepare_training_data(load_model("linear_svc", {}), large_rows(data), FitContext())
    return Problem(prepared.train.features, prepared.train.labels, prepared.class_weights, strength)


def fit(data: str, strength: float, stock: bool) -> Cost:
    problem = large_problem(data, strength)
    with measured() as cost:
        weights = problem.stock() if stock else problem.ours()
    cost.detail = problem.objective(weights), weights
    return cost


def proven_bound(data: str, strength: float, start: np.ndarray) -> Cost:
    """Solves on from a solution, far more finely."""
    problem = large_problem(data, strength)
    return Cost(detail=problem.least_possible(problem.ours(1e-9, 1500, start)))


def run(data: str) -> Iterator[Result]:
    for strength in (1e-4, 1):
        ours = apart(fit, data, strength, False)
        try:
            stock = apart(fit, data, strength, True, seconds=LONGEST_WAIT)
            note = f"objective {ours.detail[0] / stock.detail[0] - 1:+.3%}"
        except TimeoutError:
            stock, bound = Cost(LONGEST_WAIT), apart(proven_bound, data, strength, ours.detail[1]).detail
            note = f"stock stopped unfinished; objective at most {ours.detail[0] / bound - 1:+.3%}"
        yield Result(f"LinearSVC, C = {strength:g}", ours, stock, note)
