"""Networks as trees, and how they are grown, crossed and mutated."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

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


MOST_LAYERS, MOST_NEURONS_IN_A_LAYER = 5, 10


@dataclass(eq=False)
class Unit:
    activation: int
    sources: set["Input"] = field(default_factory=set)
    layer: int = 0
    """From 1 up. A neuron that no input reaches stays at 0, and is left out."""


Input = int | Unit
"""A feature, or a neuron."""


@dataclass(frozen=True)
class Wiring:
    features: list[int]
    layers: list[list[Unit]]
    ends: set[Input]
    """What feeds the output neurons, of which each class has one."""

    @classmethod
    def of(cls, tree: Tree) -> Self:
        units: list[Unit] = []
        _, ends = _wire(tree, units)
        for unit in units:  # a neuron's sources lie to its left in the tree
            unit.sources = _live(unit.sources)
            unit.layer = max(
                (source.layer + 1 if isinstance(source, Unit) else 1 for source in unit.sources), default=0
            )
        depths = range(1, max((unit.layer for unit in units), default=0) + 1)
        features = {source for source in ends.union(*(unit.sources for unit in units)) if isinstance(source, int)}
        return cls(sorted(features), [[unit for unit in units if unit.layer == depth] for depth in depths], _live(ends))

    def allowed(self, most_features: int) -> bool:
        narrow = all(len(layer) <= MOST_NEURONS_IN_A_LAYER for layer in self.layers)
        return 1 <= len(self.features) <= most_features and len(self.layers) <= MOST_LAYERS and narrow

    def connections(self, classes: int) -> int:
        return sum(len(unit.sources) for layer in self.layers for unit in layer) + classes * len(self.ends)


def _wire(tree: Tree, units: list[Unit]) -> tuple[list[Unit], set[Input]]:
    """The neurons by which a branch is fed, and what it feeds others with."""
    if isinstance(tree, Inputs):
        return [], set(tree.features)
    if isinstance(tree, Neuron):
        units.append(Unit(tree.activation))
        return [units[-1]], {units[-1]}
    (left_entries, left_ends), (right_entries, right_ends) = _wire(tree.left, units), _wire(tree.right, units)
    if not (tree.feeds and right_entries):
        return left_entries + right_entries, left_ends | right_ends
    for unit in right_entries:
        unit.sources |= left_ends
    return left_entries, right_ends


def _live(sources: set[Input]) -> set[Input]:
    return {source for source in sources if isinstance(source, int) or source.layer}
