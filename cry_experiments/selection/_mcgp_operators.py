"""Combinations of selection and mutation, whose probabilities configure themselves."""

from itertools import product

import numpy as np

COMBINATIONS = list(product(("tournament", "proportional"), ("weak", "strong")))
CHANGES = {"weak": 1, "strong": 4}
"""How many places of a tree a mutation changes."""
_STEP, _LEAST_PROBABILITY, _RIVALS = 0.025, 0.05, 3


def draw_parent(method: str, fitness: np.ndarray, rng: np.random.Generator) -> int:
    if method == "tournament":
        rivals = rng.integers(len(fitness), size=_RIVALS)
        return int(rivals[fitness[rivals].argmax()])
    slices = fitness - fitness.min() + 1e-9
    return int(rng.choice(len(fitness), p=slices / slices.sum()))


def reconfigured(probabilities: np.ndarray, used: np.ndarray, fitness: np.ndarray) -> np.ndarray:
    """`used` is the combination behind each offspring. The least likely one that can still give, gives to the best."""
    winner = max(np.unique(used), key=lambda combination: fitness[used == combination].mean())
    able = [other for other in np.argsort(probabilities) if probabilities[other] - _STEP > _LEAST_PROBABILITY - 1e-9]
    changed = probabilities.copy()
    changed[winner] += _STEP
    changed[next((other for other in able if other != winner), winner)] -= _STEP
    return changed
