"""PS + MCGP (Loseva and Lipinsky): small networks evolve on what PS kept, and the best one's inputs are selected.

MCGP is multi-objective genetic programming. This file has its generations. `_mcgp_trees.py` breeds the networks'
structures, and `_mcgp_weights.py` fits their weights.

The objectives are accuracy, a low correlation between inputs, and few connections. VEGA, the vector-evaluated genetic
algorithm, draws the parents. Where the paper is silent, or is departed from:

- PS's variance is of features scaled to 0 to 1. Its third criterion has no formula, and is left out.
- Accuracy is the UAR on a share of the training subjects, which neither PS nor the weights see.
- There is an output for each class, where the paper has one in all.
- A new block draws features in proportion to their F, or so few generations would find nothing among thousands.
- The best network by each objective survives, and the most accurate of all generations is chosen.
- The activations, the blocks' sizes, the first weights, the mutations, the measure of few connections and the steps of
  self-configuration are this project's choices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.selection import FRONT_STAGE, GENERATIONS_STAGE, Selection
from cry_experiments.selection.filters import fisher_ratios, ps, unit_columns
from cry_experiments.selection.wrappers._mcgp_trees import Breeder, Tree, Wiring
from cry_experiments.selection.wrappers._mcgp_weights import NetworkBatch
from cry_experiments.splitting import group_holdout

_VALIDATION_SHARE = 0.3
_MAX_ROWS = 1000
_NETWORKS_PER_BATCH = 8
_N_OBJECTIVES = 3
_INITIAL_DEPTH = 3
_MAX_BREEDING_ATTEMPTS = 10
_TOURNAMENT_SIZE = 3
_PROBABILITY_STEP = 0.025
_MIN_PROBABILITY = 0.05
_MUTATION_CHANGES = {"weak": 1, "strong": 4}
"""How many places of a tree a mutation changes."""
_OPERATORS = list(product(("tournament", "proportional"), _MUTATION_CHANGES))
"""The pairs of a way to choose parents and a strength of mutation. Each has a probability that configures itself."""


@dataclass(frozen=True)
class _Individual:
    """A network and its three objectives."""

    tree: Tree
    features: list[int]
    correlation: float
    """The highest between two of its inputs."""
    accuracy: float
    """The mean of the classes' recalls on the validation rows."""
    connections: int

    @property
    def fitness(self) -> np.ndarray:
        """The objectives, each from 0 to 1 and better when higher."""
        return np.array([1 / (1 + self.correlation), self.accuracy, 1 / (1 + self.connections / 100)])

    @property
    def objectives(self) -> dict[str, float]:
        return {"accuracy": self.accuracy, "correlation": self.correlation, "connections": self.connections}


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    """Return the inputs of the most accurate network. Report each generation, and then the Pareto front."""
    is_validation = group_holdout(rows.labels, rows.groups, _VALIDATION_SHARE)
    # The filter doesn't see the validation rows, which would otherwise have a say in what they judge.
    filtered = ps(rows[~is_validation], selection.keep)
    standardised = unit_columns(rows.features[:, filtered]) * np.float32(len(rows) ** 0.5)
    evolution = _Evolution(replace(rows, features=standardised), is_validation, selection, context.seed)

    front: list[_Individual] = []
    generations = islice(evolution.generations(), selection.mcgp_generations)
    for number, (population, probabilities) in enumerate(generations, start=1):
        front = _pareto_front([*front, *population])
        metrics = _summarise(population, probabilities)
        context.observer(ProgressEvent(number, selection.mcgp_generations, metrics, GENERATIONS_STAGE))
        if front[0].accuracy >= selection.mcgp_target - 1e-9:
            break

    for rank, individual in enumerate(front, start=1):
        metrics = individual.objectives | {"features": len(individual.features)}
        context.observer(ProgressEvent(rank, len(front), metrics, FRONT_STAGE))
    return filtered[front[0].features]


class _Evolution:
    """Breeds networks, fits them on a sample of the training rows, and scores them on the validation rows."""

    def __init__(self, rows: Rows, is_validation: np.ndarray, selection: Selection, seed: int) -> None:
        self.selection = selection
        self.rng = np.random.default_rng(seed)
        self.n_classes = len(rows.classes)
        self.train = self._sample(rows, ~is_validation)
        self.validation = self._sample(rows, is_validation) if is_validation.any() else self.train

        ratios = fisher_ratios(self.train).clip(1e-9, 1e3)
        self.breeder = Breeder(self.rng, ratios / ratios.sum(), max_inputs=min(selection.keep, len(ratios)))

    def generations(self) -> Iterator[tuple[list[_Individual], np.ndarray]]:
        """Yield each generation without end, with the probabilities of the operators that bred it."""
        size = self.selection.mcgp_population
        probabilities = np.full(len(_OPERATORS), 1 / len(_OPERATORS))
        population = self.evaluate([self._grow_tree() for _ in range(size)])
        yield population, probabilities

        while True:
            fitness = np.array([individual.fitness for individual in population])
            used = self.rng.choice(len(_OPERATORS), size - _N_OBJECTIVES, p=probabilities)
            # VEGA: each objective chooses its share of the parents, which are then paired at random.
            objective_pairs = self.rng.permutation(np.arange(2 * len(used)) % _N_OBJECTIVES).reshape(-1, 2)
            trees = [
                self._breed(population, fitness.T[objectives], *_OPERATORS[position])
                for position, objectives in zip(used, objective_pairs, strict=True)
            ]
            offspring = self.evaluate(trees)

            elites = [population[best] for best in fitness.argmax(axis=0)]  # one for each objective
            population = elites + offspring
            yield population, probabilities
            summed_fitness = np.array([sum(child.fitness.tolist()) for child in offspring])
            probabilities = adapt_probabilities(probabilities, used, summed_fitness)

    def evaluate(self, trees: list[Tree]) -> list[_Individual]:
        """Fit each tree's network, and measure its objectives."""
        wirings = [Wiring.from_tree(tree) for tree in trees]
        # A batch is padded to its largest network, so those of like size go together.
        sizes = [(len(wiring.layers), len(wiring.features)) for wiring in wirings]
        by_size = sorted(range(len(trees)), key=lambda position: sizes[position])

        accuracies = np.zeros(len(trees))
        for block in block_slices(len(trees), _NETWORKS_PER_BATCH):
            batch = NetworkBatch([wirings[position] for position in by_size[block]], self.n_classes)
            weights = batch.evolve(self.train, self.selection.mcgp_weight_generations, self.rng)
            accuracies[by_size[block]] = batch.accuracies(weights, self.validation).ravel()

        return [
            _Individual(
                tree, wiring.features, self._max_correlation(wiring), accuracy, wiring.count_connections(self.n_classes)
            )
            for tree, wiring, accuracy in zip(trees, wirings, accuracies.tolist(), strict=True)
        ]

    def _grow_tree(self) -> Tree:
        while True:
            tree = self.breeder.grow(_INITIAL_DEPTH)
            if self._is_allowed(tree):
                return tree

    def _breed(self, population: list[_Individual], fitness: np.ndarray, parent_selection: str, mutation: str) -> Tree:
        """Breed a child of two parents, each drawn by one row of `fitness`. If no child is allowed, keep the first."""
        mother = population[_draw_parent(parent_selection, fitness[0], self.rng)].tree
        father = population[_draw_parent(parent_selection, fitness[1], self.rng)].tree
        for _ in range(_MAX_BREEDING_ATTEMPTS):
            child = self.breeder.mutate(self.breeder.cross(mother, father), _MUTATION_CHANGES[mutation])
            if self._is_allowed(child):
                return child
        return mother

    def _is_allowed(self, tree: Tree) -> bool:
        return Wiring.from_tree(tree).is_allowed(self.breeder.max_inputs)

    def _max_correlation(self, wiring: Wiring) -> float:
        columns = unit_columns(self.train.features[:, wiring.features])
        return float(np.abs(np.triu(columns.T @ columns, 1)).max())

    def _sample(self, rows: Rows, eligible: np.ndarray) -> Rows:
        """Draw from the eligible rows, with the same limit for each class."""
        max_per_class = max(_MAX_ROWS // self.n_classes, 5)
        drawn = []
        for label in range(self.n_classes):
            members = np.flatnonzero(eligible & (rows.labels == label))
            drawn.append(self.rng.permutation(members)[:max_per_class])
        return rows[np.concatenate(drawn)]


def adapt_probabilities(probabilities: np.ndarray, used: np.ndarray, fitness: np.ndarray) -> np.ndarray:
    """Move probability to the operators whose offspring were fittest, from the least likely that can spare it.

    `used` holds the position of the operators behind each offspring, and `fitness` that offspring's summed fitness.
    """
    winner = max(np.unique(used), key=lambda position: fitness[used == position].mean())
    donor = winner
    for position in np.argsort(probabilities):
        can_spare = probabilities[position] - _PROBABILITY_STEP > _MIN_PROBABILITY - 1e-9
        if can_spare and position != winner:
            donor = position
            break

    adapted = probabilities.copy()
    adapted[winner] += _PROBABILITY_STEP
    adapted[donor] -= _PROBABILITY_STEP
    return adapted


def _draw_parent(method: str, fitness: np.ndarray, rng: np.random.Generator) -> int:
    if method == "tournament":
        entrants = rng.integers(len(fitness), size=_TOURNAMENT_SIZE)
        return int(entrants[fitness[entrants].argmax()])
    shares = fitness - fitness.min() + 1e-9
    return int(rng.choice(len(fitness), p=shares / shares.sum()))


def _pareto_front(individuals: Sequence[_Individual]) -> list[_Individual]:
    """Return those that no other beats or equals in all objectives, the most accurate first."""
    ranked = sorted(individuals, key=lambda each: (-each.accuracy, each.connections, each.correlation))
    front: list[_Individual] = []
    for individual in ranked:
        if not any((member.fitness >= individual.fitness).all() for member in front):
            front.append(individual)
    return front


def _summarise(population: list[_Individual], probabilities: np.ndarray) -> dict[str, float]:
    """Return a generation's metrics: the operators' probabilities, and each objective's best and mean."""
    metrics = {}
    for (parent_selection, mutation), probability in zip(_OPERATORS, probabilities, strict=True):
        metrics[f"p_{parent_selection}_{mutation}"] = float(probability)
    for name in ("accuracy", "correlation", "connections"):
        values = [individual.objectives[name] for individual in population]
        metrics[f"best_{name}"] = max(values) if name == "accuracy" else min(values)
        metrics[f"mean_{name}"] = float(np.mean(values))
    return metrics
