"""Our solver against scikit-learn's LinearSVC with its defaults, on the standardised large table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.large_table import large_rows
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.fit_context import FitContext
from cry_experiments.models import load_model
from cry_experiments.models.classic._squared_hinge import SquaredHingeSVC, signs_and_costs
from cry_experiments.training.fitting import prepare

LONGEST_WAIT = 30 * 60


def objective(estimator: Any, features: np.ndarray, labels: np.ndarray) -> float:
    _, costs, shortfall = _terms(estimator, features, labels)
    return ((estimator.coef_**2).sum() + (estimator.intercept_**2).sum()) / 2 + (costs * shortfall**2).sum()


def least_possible(estimator: Any, features: np.ndarray, labels: np.ndarray) -> float:
    """The dual objective at the estimator's multipliers, which no solver's objective can be below."""
    signs, costs, shortfall = _terms(estimator, features, labels)
    multipliers = 2 * costs * shortfall
    weights = np.column_stack([(multipliers * signs) @ features, (multipliers * signs).sum(axis=1)])
    return multipliers.sum() - (weights**2).sum() / 2 - (multipliers**2 / (4 * costs)).sum()


def _terms(estimator: Any, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    signs, costs = signs_and_costs(labels, estimator.class_weight, estimator.C)
    scores = estimator.decision_function(features).reshape(len(labels), -1).T
    return signs, costs, (1 - signs * scores).clip(min=0)


def fit(data: str, solver: type, strength: float) -> Cost:
    rows = prepare(load_model("linear_svc", {}), large_rows(data), FitContext())[1].train
    with measured() as cost:
        estimator = solver(C=strength, class_weight="balanced").fit(rows.features, rows.labels)
    cost.detail = objective(estimator, rows.features, rows.labels), estimator
    return cost


def proven_bound(data: str, estimator: SquaredHingeSVC) -> Cost:
    """Solves on from `estimator`'s solution, far more finely."""
    rows = prepare(load_model("linear_svc", {}), large_rows(data), FitContext())[1].train
    start = np.column_stack([estimator.coef_, estimator.intercept_])
    estimator.set_params(tol=1e-9, max_iter=1500).fit(rows.features, rows.labels, start)
    return Cost(detail=least_possible(estimator, rows.features, rows.labels))


def run(data: str) -> Iterator[Result]:
    for strength in (1e-4, 1):
        ours = apart(fit, data, SquaredHingeSVC, strength)
        try:
            stock = apart(fit, data, LinearSVC, strength, seconds=LONGEST_WAIT)
            note = f"objective {ours.detail[0] / stock.detail[0] - 1:+.3%}"
        except TimeoutError:
            stock, bound = Cost(LONGEST_WAIT), apart(proven_bound, data, ours.detail[1]).detail
            note = f"stock stopped unfinished; objective at most {ours.detail[0] / bound - 1:+.3%}"
        yield Result(f"LinearSVC, C = {strength:g}", ours, stock, note)
