"""Solvers for linear models in NumPy, because importing scikit-learn's takes longer than a run's fits.

One is for ridge regression. The other is for LinearSVC's objective, and solves it for all classes at once with float32
matrix products. It has one problem for each class against the rest, or a single one for two classes. Each of its arrays
has a row for each problem, and a number for each problem is a column.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

_MEMORY = 20
"""The number of past steps that L-BFGS remembers."""
_MAX_SKETCH_RANK = 256
_PATIENCE = 10
_MAX_NEWTON_STEPS = 30
_MAX_VECTOR_PRODUCTS = 3


# Ridge regression


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, penalty: float, sample_weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the intercepts, with a column for each column of `targets`."""
    weights = np.ones(len(features)) if sample_weight is None else sample_weight
    feature_means = weights @ features / weights.sum()
    target_means = weights @ targets / weights.sum()

    root_weights = np.sqrt(weights)[:, None]
    features = features - feature_means
    features *= root_weights
    targets = root_weights * (targets - target_means)

    if features.shape[1] > len(features):  # the dual problem is the smaller one
        coef = features.T @ _solve_penalised(features @ features.T, penalty, targets)
    else:
        coef = _solve_penalised(features.T @ features, penalty, features.T @ targets)
    return coef, target_means - feature_means @ coef


def _solve_penalised(gram: np.ndarray, penalty: float, right_side: np.ndarray) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += penalty
    return np.linalg.solve(gram, right_side)


# The squared hinge loss


class Solution(NamedTuple):
    """The state of the solver after an iteration."""

    weights: np.ndarray
    """The coefficients, and then the intercept."""
    scores: np.ndarray
    """A column for each training row."""
    converged: bool


class _Step(NamedTuple):
    weight_change: np.ndarray
    gradient_change: np.ndarray


def signs_and_costs(labels: np.ndarray, class_weights: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each training row's target of ±1, and the cost of its error, in each problem. `strength` is C.

    As in liblinear, with three classes or more "the rest" is not weighted.
    """
    in_class = labels == np.arange(len(class_weights))[:, None]
    sample_weight = class_weights[labels]
    if len(class_weights) == 2:
        return 2.0 * in_class[1:] - 1, strength * sample_weight[None]
    return 2.0 * in_class - 1, strength * np.where(in_class, sample_weight, 1)


def iterate_solutions(
    features: np.ndarray, signs: np.ndarray, costs: np.ndarray, tol: float = 1e-4, start: np.ndarray | None = None
) -> Iterator[Solution]:
    """Yield the start and then each iteration's solution, until one has converged.

    It minimises ½(|w|² + b²) + Σ cᵢ max(0, 1 − yᵢ(w·xᵢ + b))² for each class against the rest, as LinearSVC does.
    The method is L-BFGS with an exact line search. Acoustic features are so correlated that a few directions hold most
    of the curvature; a sketch of those directions preconditions it. Each class has its own steps.

    A class has converged when its gradient proves the objective to be within `tol` of the least, relatively, or when
    ten iterations have lowered it by less than that.
    """
    objective = _Objective(np.ascontiguousarray(features, np.float32), signs, costs)
    weights = np.zeros((len(signs), features.shape[1] + 1)) if start is None else start.astype(float)
    active = np.ones(len(weights), bool)
    scores = objective.scores(weights)
    value, gradient = objective.evaluate(weights, scores, active)
    steps: deque[_Step] = deque(maxlen=_MEMORY)
    past_values = deque([np.full_like(value, np.inf)] * _PATIENCE, maxlen=_PATIENCE)

    while True:
        # The objective is 1-strongly convex, so it lies within ½|gradient|² of its least value.
        possible_gain = _dot(gradient, gradient)[:, 0] / 2
        recent_gain = past_values[0] - value
        active &= np.minimum(possible_gain, recent_gain) > tol * value
        yield Solution(weights, scores, converged=not active.any())
        if not active.any():
            return
        past_values.append(value)

        direction = -_apply_inverse_hessian(objective, steps, gradient) * active[:, None]
        score_direction = objective.scores(direction)
        length = objective.line_search(weights, scores, direction, score_direction)
        weights = weights + length * direction
        scores = (scores + length * score_direction).astype(np.float32)

        previous_gradient = gradient
        value, gradient = objective.evaluate(weights, scores, active)
        steps.append(_Step(length * direction, gradient - previous_gradient))


class _Objective:
    """The objectives of all problems on one table, and their preconditioner."""

    def __init__(self, features: np.ndarray, signs: np.ndarray, costs: np.ndarray) -> None:
        self.features = features
        self.signs = signs
        self.costs = costs
        self.eigenvectors, eigenvalues = self._sketch_eigenpairs()
        curvature = 1 + 2 * costs.mean(axis=1, keepdims=True) * eigenvalues
        self.damping = curvature.min(axis=1, keepdims=True) / curvature - 1

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Compute w·x + b for each training row."""
        return _matmul(weights[:, :-1], self.features.T) + weights[:, -1:]

    def evaluate(self, weights: np.ndarray, scores: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute each problem's objective, and the gradients of those that are active."""
        hinge = (1 - self.signs * scores).clip(min=0)
        value = _dot(weights, weights) / 2 + _dot(self.costs * hinge, hinge)
        gradient = weights - 2 * self._sum_rows(self.costs * self.signs * hinge * active[:, None])
        return value[:, 0], gradient

    def line_search(
        self, weights: np.ndarray, scores: np.ndarray, direction: np.ndarray, score_direction: np.ndarray
    ) -> np.ndarray:
        """Find the best length of a step, by Newton's method on a piecewise quadratic, kept within a bracket."""
        shortfall = 1 - self.signs * scores
        margin_gain = self.signs * score_direction
        penalty_slope = _dot(weights, direction)
        penalty_curvature = _dot(direction, direction) + 1e-300

        length = np.zeros_like(penalty_slope)
        low = np.zeros_like(penalty_slope)
        high = np.full_like(penalty_slope, np.inf)
        for _ in range(_MAX_NEWTON_STEPS):
            remaining = shortfall - length * margin_gain
            pull = 2 * self.costs * margin_gain * (remaining > 0)
            slope = penalty_slope + length * penalty_curvature - _dot(pull, remaining)
            change = -slope / (penalty_curvature + _dot(pull, margin_gain))
            if (np.abs(change) <= 1e-4 * length).all():
                break
            low = np.where(slope < 0, length, low)
            high = np.where(slope > 0, length, high)
            proposed = length + change
            length = np.where((low <= proposed) & (proposed <= high), proposed, (low + high) / 2)
        return length

    def precondition(self, vectors: np.ndarray) -> np.ndarray:
        """Shrink vectors along the directions of high curvature."""
        return vectors + (vectors @ self.eigenvectors * self.damping) @ self.eigenvectors.T

    def _sum_rows(self, row_weights: np.ndarray) -> np.ndarray:
        """Compute weighted sums of the training rows, with the intercept's constant feature."""
        return np.hstack([_matmul(row_weights, self.features), row_weights.sum(axis=1, keepdims=True)])

    def _sketch_eigenpairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Approximate the leading eigenvectors and eigenvalues of XᵀX, by a randomised range finder."""
        n_rows, n_features = self.features.shape
        rank = min(_MAX_SKETCH_RANK, n_rows // 4 + 1, n_features + 1)
        mixtures = np.random.default_rng(0).standard_normal((rank, n_rows), np.float32)
        basis, _ = qr(self._sum_rows(mixtures).T, mode="economic")
        basis, _ = qr(self._sum_rows(self.scores(basis.T)).T, mode="economic")

        projected = self.scores(basis.T)
        eigenvalues, rotation = np.linalg.eigh(projected @ projected.T)
        return (basis @ rotation).astype(float), eigenvalues.clip(min=0).astype(float)


def _apply_inverse_hessian(objective: _Objective, steps: deque[_Step], gradient: np.ndarray) -> np.ndarray:
    """Multiply the gradient by L-BFGS's inverse Hessian: the two-loop recursion, with its usual rho and alpha."""
    rhos = []
    for step in steps:
        curvature = _dot(step.weight_change, step.gradient_change)
        rhos.append(1 / np.where(curvature > 0, curvature, np.inf))

    vector = gradient.copy()
    alphas = []
    for step, rho in zip(reversed(steps), reversed(rhos), strict=True):
        alpha = rho * _dot(step.weight_change, vector)
        vector -= alpha * step.gradient_change
        alphas.append(alpha)

    vector = objective.precondition(vector)
    if steps:
        weight_change, gradient_change = steps[-1]
        preconditioned = objective.precondition(gradient_change)
        vector *= np.abs(_dot(weight_change, gradient_change)) / (_dot(gradient_change, preconditioned) + 1e-300)

    for step, rho, alpha in zip(steps, rhos, reversed(alphas), strict=True):
        vector += (alpha - rho * _dot(step.gradient_change, vector)) * step.weight_change
    return vector


def _matmul(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Compute `rows @ matrix` in float32, skipping rows of zeros.

    For a few rows, BLAS's vector routine beats its matrix one, which first copies `matrix`.
    """
    nonzero = np.flatnonzero(rows.any(axis=1))
    rows = rows.astype(np.float32)
    if len(nonzero) > _MAX_VECTOR_PRODUCTS:
        return rows @ matrix
    product = np.zeros((len(rows), matrix.shape[1]), np.float32)
    for row in nonzero:
        product[row] = rows[row] @ matrix
    return product


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute the dot products of matching rows, as a column."""
    return np.einsum("ij,ij->i", left, right)[:, None]
