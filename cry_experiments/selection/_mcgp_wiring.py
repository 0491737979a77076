"""The network that a tree stands for."""

from dataclasses import dataclass, field
from typing import Self

from cry_experiments.selection._mcgp_trees import Inputs, Neuron, Tree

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
