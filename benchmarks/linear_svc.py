"""Our solver against scikit-learn's LinearSVC with its defaults, on the standardised large table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.large_table import large_rows
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.job import Job
from cry_experiments.models import load_model
from cry_experiments.models._squared_hinge import SquaredHingeSVC, signs_and_costs
from cry_experiments.training.fitting import prepare


def objective(estimator: Any, features: np.ndarray, labels: np.ndarray) -> float:
    signs, costs = signs_and_costs(labels, estimator.class_weight, estimator.C)
    scores = estimator.decision_function(features).reshape(len(labels), -1).T
    penalty = ((estimator.coef_**2).sum() + (estimator.intercept_**2).sum()) / 2
    return penalty + (costs * (1 - signs * scores).clip(min=0) ** 2).sum()


def fit(data: str, solver: type, strength: float) -> Cost:
    rows = prepare(load_model("linear_svc", {}), large_rows(data), Job()).train
    with measured() as cost:
        estimator = solver(C=strength, class_weight="balanced").fit(rows.features, rows.labels)
    cost.detail = objective(estimator, rows.features, rows.labels)
    return cost


def run(data: str) -> Iterator[Result]:
    for strength in (1e-4, 1):
        ours, stock = (apart(fit, data, solver, strength) for solver in (SquaredHingeSVC, LinearSVC))
        yield Result(f"LinearSVC, C = {strength:g}", ours, stock, f"objective {ours.detail / stock.detail - 1:+.3%}")
