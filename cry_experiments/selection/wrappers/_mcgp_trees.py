"""MCGP's networks as trees: how a tree is grown, crossed and mutated, and which network it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import expit

_MAX_LAYERS = 5
_MAX_NEURONS_PER_LAYER = 10

_GROW_FORK_PROBABILITY = 0.9
_GROW_INPUTS_PROBABILITY = 0.6
_FEED_PROBABILITY = 0.3
_ADD_LEAF_PROBABILITY = 0.3
_PRUNE_PROBABILITY = 0.3


def _relu(values: np.ndarray) -> np.ndarray:
    return values.clip(min=0)


def _hard_tanh(values: np.ndarray) -> np.ndarray:
    return values.clip(-1, 1)


def _gaussian(values: np.ndarray) -> np.ndarray:
    return np.exp(-(values**2) / 2)


ACTIVATIONS = (np.tanh, expit, np.positive, np.sign, np.sin, _relu, _hard_tanh, _gaussian)


@dataclass(frozen=True)
class Inputs:
    """A leaf that holds a block of input features."""

    features: tuple[int, ...]


@dataclass(frozen=True)
class Neuron:
    """A leaf that holds one hidden neuron."""

    activation: int
    """A position in `ACTIVATIONS`."""


@dataclass(frozen=True)
class Fork:
    """An inner node, which combines two branches."""

    feeds: bool
    """Whether `left` feeds `right`, or the two are joined side by side."""
    left: "Tree"
    right: "Tree"


Tree = Inputs | Neuron | Fork
TreePath = tuple[str, ...]
"""The turns, "left" or "right", that lead from the root to a branch."""


@dataclass(frozen=True)
class Breeder:
    """Grows, crosses and mutates trees at random."""

    rng: np.random.Generator
    feature_probabilities: np.ndarray
    """Each feature's probability of being drawn into a block."""
    max_inputs: int

    def grow(self, depth: int) -> Tree:
        """Return a random tree of at most this depth."""
        if depth > 0 and self.rng.random() < _GROW_FORK_PROBABILITY:
            return Fork(self.rng.random() < _FEED_PROBABILITY, self.grow(depth - 1), self.grow(depth - 1))
        if self.rng.random() < _GROW_INPUTS_PROBABILITY:
            # A first tree has about five blocks, so the first networks range from a few inputs to the most allowed.
            max_block = max(self.max_inputs // 3, 8)
            return Inputs(self._draw_features(int(self.rng.integers(1, max_block + 1))))
        return Neuron(int(self.rng.integers(len(ACTIVATIONS))))

    def cross(self, mother: Tree, father: Tree) -> Tree:
        """Cross at one point: at a place that both trees have, the father's branch replaces the mother's."""
        fathers_branches = dict(_walk(father))
        common_paths = [path for path, _ in _walk(mother) if path in fathers_branches]
        first = 1 if len(common_paths) > 1 else 0  # the root only if there is no other
        path = common_paths[self.rng.integers(first, len(common_paths))]
        return _graft(mother, path, fathers_branches[path])

    def mutate(self, tree: Tree, changes: int) -> Tree:
        """Return the tree with so many random branches changed."""
        for _ in range(changes):
            branches = list(_walk(tree))
            path, branch = branches[self.rng.integers(len(branches))]
            tree = _graft(tree, path, self._mutate_branch(branch))
        return tree

    def _mutate_branch(self, branch: Tree) -> Tree:
        if self.rng.random() < _ADD_LEAF_PROBABILITY:
            return Fork(self.rng.random() < _FEED_PROBABILITY, branch, self.grow(0))
        if isinstance(branch, Fork):
            if self.rng.random() < _PRUNE_PROBABILITY:
                return branch.left
            return replace(branch, feeds=not branch.feeds)
        if isinstance(branch, Neuron):
            return self.grow(0)
        kept = self.rng.permutation(branch.features)[: len(branch.features) // 2].tolist()
        return Inputs((*kept, *self._draw_features(len(branch.features) - len(kept))))

    def _draw_features(self, count: int) -> tuple[int, ...]:
        return tuple(self.rng.choice(len(self.feature_probabilities), count, p=self.feature_probabilities).tolist())


def _walk(tree: Tree, path: TreePath = ()) -> Iterator[tuple[TreePath, Tree]]:
    """Yield every branch with its path, the root first."""
    yield path, tree
    if isinstance(tree, Fork):
        yield from _walk(tree.left, (*path, "left"))
        yield from _walk(tree.right, (*path, "right"))


def _graft(tree: Tree, path: TreePath, branch: Tree) -> Tree:
    """Return the tree with `branch` in place of what is at `path`."""
    if not path or not isinstance(tree, Fork):
        return branch
    if path[0] == "left":
        return replace(tree, left=_graft(tree.left, path[1:], branch))
    return replace(tree, right=_graft(tree.right, path[1:], branch))


@dataclass(eq=False)
class Unit:
    """A hidden neuron in a network, with what feeds it."""

    activation: int
    sources: set["Source"] = field(default_factory=set)
    layer: int = 0
    """From 1 up. A neuron that no input reaches stays at 0, and is left out."""


Source = int | Unit
"""A feature, or a hidden neuron."""


@dataclass(frozen=True)
class Wiring:
    """The network that a tree stands for, without its weights."""

    features: list[int]
    layers: list[list[Unit]]
    output_sources: set[Source]
    """What feeds the output neurons, of which each class has one."""

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        """Read a tree as layers of neurons."""
        units: list[Unit] = []
        _, output_sources = _wire(tree, units)

        used_sources = set(output_sources)
        for unit in units:  # a neuron's sources lie to its left in the tree, so their layers are known
            unit.sources = _drop_unreached(unit.sources)
            used_sources |= unit.sources
            if unit.sources:
                unit.layer = 1 + max(source.layer if isinstance(source, Unit) else 0 for source in unit.sources)

        depth = max((unit.layer for unit in units), default=0)
        layers = [[unit for unit in units if unit.layer == layer] for layer in range(1, depth + 1)]
        features = sorted(source for source in used_sources if isinstance(source, int))
        return cls(features, layers, _drop_unreached(output_sources))

    def is_allowed(self, max_features: int) -> bool:
        """Return whether it has inputs, and keeps within the limits on its size."""
        return (
            1 <= len(self.features) <= max_features
            and len(self.layers) <= _MAX_LAYERS
            and all(len(layer) <= _MAX_NEURONS_PER_LAYER for layer in self.layers)
        )

    def count_connections(self, classes: int) -> int:
        """Count the connections into hidden neurons and into the outputs."""
        hidden = sum(len(unit.sources) for layer in self.layers for unit in layer)
        return hidden + classes * len(self.output_sources)


def _wire(tree: Tree, units: list[Unit]) -> tuple[list[Unit], set[Source]]:
    """Append a branch's neurons to `units`. Return those by which it is fed, and the sources that it feeds others."""
    if isinstance(tree, Inputs):
        return [], set(tree.features)
    if isinstance(tree, Neuron):
        unit = Unit(tree.activation)
        units.append(unit)
        return [unit], {unit}

    left_entries, left_exits = _wire(tree.left, units)
    right_entries, right_exits = _wire(tree.right, units)
    if tree.feeds and right_entries:
        for entry in right_entries:
            entry.sources |= left_exits
        return left_entries, right_exits
    return left_entries + right_entries, left_exits | right_exits


def _drop_unreached(sources: set[Source]) -> set[Source]:
    return {source for source in sources if isinstance(source, int) or source.layer > 0}
