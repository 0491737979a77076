"""Networks as trees, and how they are grown, crossed and mutated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

ACTIVATIONS = (
    np.tanh,
    expit,
    np.positive,
    np.sign,
    np.sin,
    lambda values: values.clip(min=0),
    lambda values: values.clip(-1, 1),
    lambda values: np.exp(-(values**2) / 2),
)


@dataclass(frozen=True)
class Inputs:
    features: tuple[int, ...]


@dataclass(frozen=True)
class Neuron:
    activation: int


@dataclass(frozen=True)
class Fork:
    feeds: bool
    """Whether `left` feeds `right`, or the two are joined side by side."""
    left: "Tree"
    right: "Tree"


Tree = Inputs | Neuron | Fork
Route = tuple[str, ...]


@dataclass(frozen=True)
class Breeder:
    rng: np.random.Generator
    chances: np.ndarray
    """Of each feature, to be drawn into a block."""
    most_inputs: int

    @property
    def largest_block(self) -> int:
        """A first tree has about five blocks, so the first networks range from a few inputs to the most allowed."""
        return max(self.most_inputs // 3, 8)

    def grown(self, depth: int) -> Tree:
        if depth and self.rng.random() < 0.9:
            return Fork(self.rng.random() < 0.3, self.grown(depth - 1), self.grown(depth - 1))
        if self.rng.random() < 0.6:
            return Inputs(self._drawn(self.rng.integers(1, self.largest_block + 1)))
        return Neuron(int(self.rng.integers(len(ACTIVATIONS))))

    def crossed(self, mother: Tree, father: Tree) -> Tree:
        """One-point crossover: at a place that both trees have, the father's branch replaces the mother's."""
        branches = dict(_branches(father))
        common = [path for path, _ in _branches(mother) if path in branches]
        path = common[self.rng.integers(len(common) > 1, len(common))]
        return _grafted(mother, path, branches[path])

    def mutated(self, tree: Tree, changes: int) -> Tree:
        for _ in range(changes):
            branches = list(_branches(tree))
            path, branch = branches[self.rng.integers(len(branches))]
            tree = _grafted(tree, path, self._changed(branch))
        return tree

    def _changed(self, branch: Tree) -> Tree:
        if self.rng.random() < 0.3:
            return Fork(self.rng.random() < 0.3, branch, self.grown(0))
        if isinstance(branch, Fork):
            return branch.left if self.rng.random() < 0.3 else replace(branch, feeds=not branch.feeds)
        if isinstance(branch, Neuron):
            return self.grown(0)
        kept = self.rng.permutation(branch.features)[: len(branch.features) // 2].tolist()
        return Inputs((*kept, *self._drawn(len(branch.features) - len(kept))))

    def _drawn(self, count: int | np.integer) -> tuple[int, ...]:
        return tuple(self.rng.choice(len(self.chances), count, p=self.chances).tolist())


def _branches(tree: Tree, path: Route = ()) -> Iterator[tuple[Route, Tree]]:
    yield path, tree
    if isinstance(tree, Fork):
        yield from _branches(tree.left, (*path, "left"))
        yield from _branches(tree.right, (*path, "right"))


def _grafted(tree: Tree, path: Route, branch: Tree) -> Tree:
    if not path or not isinstance(tree, Fork):
        return branch
    if path[0] == "left":
        return replace(tree, left=_grafted(tree.left, path[1:], branch))
    return replace(tree, right=_grafted(tree.right, path[1:], branch))
