"""Scaled conjugate gradient (Møller, 1993), which needs neither a learning rate nor a line search."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

_PROBE, _FIRST_DAMPING = 5e-5, 1e-6
_LONGEST_STEP = 1
"""Møller has no such limit. Without it, one long step can saturate tanh units for good."""
_LEAST_GRADIENT, _MOST_DAMPING = 1e-10, 1e20

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a point, the error and its gradient."""


def descend(objective: Objective, point: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The point and its error after each step that succeeds, until the gradient vanishes."""
    error, gradient = objective(point)
    direction, damping = -gradient, _FIRST_DAMPING
    for steps in count(1):
        if np.linalg.norm(gradient) < _LEAST_GRADIENT:
            return
        square, slope = direction @ direction, -direction @ gradient
        probe = _PROBE / np.sqrt(square)
        curvature = direction @ (objective(point + probe * direction)[1] - gradient) / probe
        while True:
            if curvature + damping * square <= 0:
                damping = -2 * curvature / square
            damping = max(damping, (abs(slope) * np.sqrt(square) / _LONGEST_STEP - curvature) / square)
            damped = curvature + damping * square
            candidate = point + slope / damped * direction
            new_error, new_gradient = objective(candidate)
            as_predicted = 2 * damped * (error - new_error) / slope**2
            if as_predicted >= 0.75:
                damping /= 4
            elif as_predicted < 0.25:
                damping += damped * (1 - as_predicted) / square
            if as_predicted >= 0:
                break
            if np.isnan(as_predicted) or damping >= _MOST_DAMPING:
                return
        kept = 0 if steps % len(point) == 0 else new_gradient @ (new_gradient - gradient) / slope
        point, error, gradient, direction = candidate, new_error, new_gradient, kept * direction - new_gradient
        yield point, error
