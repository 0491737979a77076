"""LinearSVC's objective, solved for all classes at once with float32 matrix products."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

_MEMORY = 20
_SKETCH = 256
_PATIENCE = 10


class Solution(NamedTuple):
    weights: np.ndarray
    """A row of coefficients and then the intercept for each class, or one row for two classes."""
    scores: np.ndarray
    """Of the training rows, which are its columns."""
    converged: bool


def iterate_solutions(
    features: np.ndarray, signs: np.ndarray, costs: np.ndarray, tol: float = 1e-4, start: np.ndarray | None = None
) -> Iterator[Solution]:
    """Yields the start and then each iteration's solution, until one has converged.

    It minimises ½(|w|² + b²) + Σ cᵢ max(0, 1 − yᵢ(w·xᵢ + b))² for each class against the rest, as LinearSVC does.
    The method is L-BFGS with an exact line search. Acoustic features are so correlated that a few directions hold most
    of the curvature; a sketch of those directions preconditions it. Each class has its own steps.

    A class has converged when its gradient proves the objective to be within `tol` of the least, relatively, or when
    ten iterations have lowered it by less than that.
    """
    problem = _Problem(np.ascontiguousarray(features, np.float32), signs, costs)
    weights = np.zeros((len(signs), features.shape[1] + 1)) if start is None else start.astype(float)
    active, scores = np.ones(len(weights), bool), problem.scores(weights)
    value, gradient = problem.evaluate(weights, scores, active)
    steps: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    values = deque([np.full_like(value, np.inf)] * _PATIENCE, maxlen=_PATIENCE)
    while True:
        # The objective is 1-strongly convex, so it lies within ½|gradient|² of its least value.
        active &= np.minimum(_dot(gradient, gradient)[:, 0] / 2, values[0] - value) > tol * value
        yield Solution(weights, scores, not active.any())
        if not active.any():
            return
        values.append(value)
        direction = -_inverse_curvature(problem, steps, gradient) * active[:, None]
        movement = problem.scores(direction)
        length = problem.best_length(weights, scores, direction, movement)
        weights, scores = weights + length * direction, (scores + length * movement).astype(np.float32)
        previous, (value, gradient) = gradient, problem.evaluate(weights, scores, active)
        steps.append((length * direction, gradient - previous))


def signs_and_costs(labels: np.ndarray, class_weights: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """A row for each problem. As in liblinear, with three classes or more "the rest" is not weighted."""
    own, weights = labels == np.arange(len(class_weights))[:, None], class_weights[labels]
    if len(class_weights) == 2:
        return 2.0 * own[1:] - 1, strength * weights[None]
    return 2.0 * own - 1, strength * np.where(own, weights, 1)


class _Problem:
    def __init__(self, features: np.ndarray, signs: np.ndarray, costs: np.ndarray) -> None:
        self.features, self.signs, self.costs = features, signs, costs
        self.directions, spread = self._main_directions()
        curvature = 1 + 2 * costs.mean(axis=1, keepdims=True) * spread
        self.damping = curvature.min(axis=1, keepdims=True) / curvature - 1

    def scores(self, solution: np.ndarray) -> np.ndarray:
        return _product(solution[:, :-1], self.features.T) + solution[:, -1:]

    def evaluate(self, solution: np.ndarray, scores: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each problem's objective, and the gradients of those that are active."""
        shortfall = (1 - self.signs * scores).clip(min=0)
        value = _dot(solution, solution) / 2 + _dot(self.costs * shortfall, shortfall)
        return value[:, 0], solution - 2 * self._combine(self.costs * self.signs * shortfall * active[:, None])

    def best_length(
        self, solution: np.ndarray, scores: np.ndarray, direction: np.ndarray, movement: np.ndarray
    ) -> np.ndarray:
        """Newton's method on a piecewise quadratic in one variable, kept within a bracket."""
        shortfall, gain = 1 - self.signs * scores, self.signs * movement
        along, square = _dot(solution, direction), _dot(direction, direction) + 1e-300
        length, low, high = (np.full_like(along, start) for start in (0, 0, np.inf))
        for _ in range(30):
            remaining = shortfall - length * gain
            pull = 2 * self.costs * gain * (remaining > 0)
            slope = along + length * square - _dot(pull, remaining)
            change = -slope / (square + _dot(pull, gain))
            if (np.abs(change) <= 1e-4 * length).all():
                break
            low, high = np.where(slope < 0, length, low), np.where(slope > 0, length, high)
            length = np.where((low <= length + change) & (length + change <= high), length + change, (low + high) / 2)
        return length

    def precondition(self, vectors: np.ndarray) -> np.ndarray:
        return vectors + (vectors @ self.directions * self.damping) @ self.directions.T

    def _combine(self, weights: np.ndarray) -> np.ndarray:
        """Weighted sums of the rows, with the intercept's constant feature."""
        return np.hstack([_product(weights, self.features), weights.sum(axis=1, keepdims=True)])

    def _main_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """About the leading eigenvectors and eigenvalues of XᵀX, by a randomised range finder."""
        rank = min(_SKETCH, len(self.features) // 4 + 1, self.features.shape[1] + 1)
        mixtures = np.random.default_rng(0).standard_normal((rank, len(self.features)), np.float32)
        basis, _ = qr(self._combine(mixtures).T, mode="economic")
        basis, _ = qr(self._combine(self.scores(basis.T)).T, mode="economic")
        projected = self.scores(basis.T)
        spread, rotation = np.linalg.eigh(projected @ projected.T)
        return (basis @ rotation).astype(float), spread.clip(min=0).astype(float)


def _inverse_curvature(
    problem: _Problem, steps: deque[tuple[np.ndarray, np.ndarray]], gradient: np.ndarray
) -> np.ndarray:
    """L-BFGS's two loops."""
    inverses = [1 / np.where((product := _dot(step, change)) > 0, product, np.inf) for step, change in steps]
    vector, shares = gradient.copy(), []
    for (step, change), inverse in zip(reversed(steps), reversed(inverses), strict=True):
        shares.append(inverse * _dot(step, vector))
        vector -= shares[-1] * change
    vector = problem.precondition(vector)
    if steps:
        step, change = steps[-1]
        vector *= np.abs(_dot(step, change)) / (_dot(change, problem.precondition(change)) + 1e-300)
    for (step, change), inverse, share in zip(steps, inverses, reversed(shares), strict=True):
        vector += (share - inverse * _dot(change, vector)) * step
    return vector


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Skips rows of zeros. For a few rows, BLAS's vector routine beats its matrix one, which first copies `matrix`."""
    rows, needed = rows.astype(np.float32), np.flatnonzero(rows.any(axis=1))
    if len(needed) > 3:
        return rows @ matrix
    product = np.zeros((len(rows), matrix.shape[1]), np.float32)
    for row in needed:
        product[row] = rows[row] @ matrix
    return product


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Row by row, as a column."""
    return np.einsum("ij,ij->i", left, right)[:, None]
