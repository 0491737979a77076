"""PS + MCGP (Loseva and Lipinsky): small networks evolve on what PS kept, and the best one's inputs are selected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, product

import numpy as np

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.selection import FRONT_STAGE, GENERATIONS_STAGE, Selection
from cry_experiments.selection.filters import fisher_ratios, ps, unit_columns
from cry_experiments.selection.wrappers._mcgp_trees import Breeder, Tree, Wiring
from cry_experiments.selection.wrappers._mcgp_weights import Networks
from cry_experiments.splitting.group_kfold import group_holdout

_JUDGING_SHARE = 0.3
_MOST_ROWS = 1000
_NETWORKS_AT_ONCE = 8
_OBJECTIVES = 3


@dataclass(frozen=True)
class Individual:
    tree: Tree
    features: list[int]
    correlation: float
    """The highest between two of its inputs."""
    accuracy: float
    connections: int

    @property
    def fitness(self) -> tuple[float, float, float]:
        return 1 / (1 + self.correlation), self.accuracy, 1 / (1 + self.connections / 100)

    @property
    def objectives(self) -> dict[str, float]:
        return {"accuracy": self.accuracy, "correlation": self.correlation, "connections": self.connections}


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    judging = group_holdout(rows.labels, rows.groups, _JUDGING_SHARE)
    filtered = ps(rows[~judging], selection.keep)  # or the judges would have had a say in what they judge
    standardised = replace(rows, features=unit_columns(rows.features[:, filtered]) * np.float32(len(rows) ** 0.5))
    front: list[Individual] = []
    generations = islice(_Evolution(standardised, judging, selection, context.seed), selection.mcgp_generations)
    for number, (population, probabilities) in enumerate(generations, start=1):
        front = pareto_front([*front, *population])
        context.observer(
            ProgressEvent(number, selection.mcgp_generations, _summary(population, probabilities), GENERATIONS_STAGE)
        )
        if front[0].accuracy >= selection.mcgp_target - 1e-9:
            break
    for rank, member in enumerate(front, start=1):
        context.observer(
            ProgressEvent(rank, len(front), member.objectives | {"features": len(member.features)}, FRONT_STAGE)
        )
    return filtered[front[0].features]


def pareto_front(individuals: Sequence[Individual]) -> list[Individual]:
    """Those that no other beats or equals in all objectives, the most accurate first."""
    front: list[Individual] = []
    for each in sorted(individuals, key=lambda each: (-each.accuracy, each.connections, each.correlation)):
        if not any(np.greater_equal(other.fitness, each.fitness).all() for other in front):
            front.append(each)
    return front


class _Evolution:
    def __init__(self, rows: Rows, judging: np.ndarray, selection: Selection, seed: int) -> None:
        self.selection, self.rng, self.classes = selection, np.random.default_rng(seed), len(rows.classes)
        self.fitting = self._sample(rows, ~judging)
        self.judging = self._sample(rows, judging) if judging.any() else self.fitting
        ratios = fisher_ratios(self.fitting).clip(1e-9, 1e3)
        self.breeder = Breeder(self.rng, ratios / ratios.sum(), min(selection.keep, len(ratios)))

    def __iter__(self) -> Iterator[tuple[list[Individual], np.ndarray]]:
        """Each generation, with the probabilities of the combinations that bred it."""
        size, probabilities = self.selection.mcgp_population, np.full(len(COMBINATIONS), 1 / len(COMBINATIONS))
        population = self._assessed(list(islice(filter(self._allowed, (self.breeder.grown(3) for _ in count())), size)))
        yield population, probabilities
        while True:
            fitness = np.array([each.fitness for each in population])
            used = self.rng.choice(len(COMBINATIONS), size - _OBJECTIVES, p=probabilities)
            # VEGA: each objective chooses its share of the parents, which are then paired at random.
            objectives = self.rng.permutation(np.arange(2 * len(used)) % _OBJECTIVES).reshape(-1, 2)
            pairs = zip(used, objectives, strict=True)
            offspring = self._assessed(
                [self._child(population, fitness.T[by], *COMBINATIONS[way]) for way, by in pairs]
            )
            population = [*(population[elite] for elite in fitness.argmax(axis=0)), *offspring]
            yield population, probabilities
            probabilities = adapt_probabilities(
                probabilities, used, np.array([sum(each.fitness) for each in offspring])
            )

    def _child(self, population: list[Individual], criteria: np.ndarray, method: str, mutation: str) -> Tree:
        mother, father = (population[draw_parent(method, fitness, self.rng)].tree for fitness in criteria)
        attempts = (self.breeder.mutated(self.breeder.crossed(mother, father), CHANGES[mutation]) for _ in range(10))
        return next(filter(self._allowed, attempts), mother)

    def _allowed(self, tree: Tree) -> bool:
        return Wiring.of(tree).allowed(self.breeder.most_inputs)

    def _assessed(self, trees: list[Tree]) -> list[Individual]:
        wirings, accuracies = list(map(Wiring.of, trees)), np.zeros(len(trees))
        # A batch is padded to its largest network, so those of like size go together.
        by_size = sorted(range(len(trees)), key=lambda own: (len(wirings[own].layers), len(wirings[own].features)))
        for block in block_slices(len(trees), _NETWORKS_AT_ONCE):
            networks = Networks([wirings[own] for own in by_size[block]], self.classes)
            weights = networks.evolve(self.fitting, self.selection.mcgp_weight_generations, self.rng)
            accuracies[by_size[block]] = networks.accuracies(weights, self.judging).ravel()
        return [
            Individual(tree, wiring.features, self._correlation(wiring), accuracy, wiring.connections(self.classes))
            for tree, wiring, accuracy in zip(trees, wirings, accuracies.tolist(), strict=True)
        ]

    def _correlation(self, wiring: Wiring) -> float:
        columns = unit_columns(self.fitting.features[:, wiring.features])
        return float(np.abs(np.triu(columns.T @ columns, 1)).max())

    def _sample(self, rows: Rows, among: np.ndarray) -> Rows:
        """An equal number of each class at most."""
        by_class = (
            self.rng.permutation(np.flatnonzero(among & (rows.labels == label))) for label in range(self.classes)
        )
        return rows[np.concatenate([own[: max(_MOST_ROWS // self.classes, 5)] for own in by_class])]


def _summary(population: list[Individual], probabilities: np.ndarray) -> dict[str, float]:
    summary = {
        f"p_{method}_{mutation}": float(p) for (method, mutation), p in zip(COMBINATIONS, probabilities, strict=True)
    }
    for name, best in {"accuracy": max, "correlation": min, "connections": min}.items():
        values = [each.objectives[name] for each in population]
        summary |= {f"best_{name}": best(values), f"mean_{name}": float(np.mean(values))}
    return summary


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


def adapt_probabilities(probabilities: np.ndarray, used: np.ndarray, fitness: np.ndarray) -> np.ndarray:
    """`used` is the combination behind each offspring. The least likely one that can still give, gives to the best."""
    winner = max(np.unique(used), key=lambda combination: fitness[used == combination].mean())
    able = [other for other in np.argsort(probabilities) if probabilities[other] - _STEP > _LEAST_PROBABILITY - 1e-9]
    changed = probabilities.copy()
    changed[winner] += _STEP
    changed[next((other for other in able if other != winner), winner)] -= _STEP
    return changed
