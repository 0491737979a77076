"""Fits the weights of many networks at once, each by a genetic algorithm of its own.

Networks are padded to one shape. Their signals are, in order: a constant 1, the inputs, each layer's neurons and the
outputs. Weights are networks × candidates × neurons and outputs × signals that feed them.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cry_experiments.data.rows import Rows
from cry_experiments.selection.wrappers._mcgp_trees import ACTIVATIONS, Input, Wiring

_CANDIDATES = 12
_MUTATED_SHARE, _MUTATION_SIZE = 0.2, 0.3


class Networks:
    def __init__(self, wirings: Sequence[Wiring], classes: int) -> None:
        depth = max(len(wiring.layers) for wiring in wirings)
        widths = [max(len(own.layers[layer]) for own in wirings if layer < len(own.layers)) for layer in range(depth)]
        starts = np.cumsum([0, *widths]).tolist()
        self.layers, self.hidden = [slice(*ends) for ends in pairwise(starts)], starts[-1]
        self.inputs = 1 + max(len(wiring.features) for wiring in wirings)
        self.columns = np.zeros((len(wirings), self.inputs - 1), int)
        self.activations = np.full((len(wirings), self.hidden), -1)
        self.wired = np.zeros((len(wirings), 1, self.hidden + classes, self.inputs + self.hidden), np.float32)
        self.wired[..., 0] = 1
        for network, wiring in enumerate(wirings):
            self.columns[network, : len(wiring.features)] = wiring.features
            places: dict[Input, int] = {feature: 1 + place for place, feature in enumerate(wiring.features)}
            for start, layer in zip(starts, wiring.layers, strict=False):
                for place, unit in enumerate(layer, start):
                    places[unit], self.activations[network, place] = self.inputs + place, unit.activation
                    self.wired[network, 0, place, [places[source] for source in unit.sources]] = 1
            self.wired[network, 0, self.hidden :, [places[source] for source in wiring.ends]] = 1

    def evolve(self, rows: Rows, generations: int, rng: np.random.Generator) -> np.ndarray:
        """Each network's best weights: tournaments, uniform crossover and Gaussian mutation; the fittest survive."""
        inputs, each = self._inputs(rows), np.arange(len(self.wired))[:, None]
        first = self._from_class_means(inputs, rows, rng)
        weights = np.concatenate([first, self._mutated(first.repeat(_CANDIDATES - 1, axis=1), rng)], axis=1)
        fitness = self._accuracies(weights, inputs, rows)
        for _ in range(generations):
            rivals = rng.integers(_CANDIDATES, size=(2, 2, *fitness.shape))
            first_wins = fitness[each, rivals[0]] > fitness[each, rivals[1]]
            mothers, fathers = weights[each, np.where(first_wins, rivals[0], rivals[1])]
            children = self._mutated(np.where(rng.random(mothers.shape, np.float32) < 0.5, mothers, fathers), rng)
            weights = np.concatenate([weights, children], axis=1)
            fitness = np.hstack([fitness, self._accuracies(children, inputs, rows)])
            survivors = np.argsort(-fitness, axis=1, kind="stable")[:, :_CANDIDATES]
            weights, fitness = weights[each, survivors], fitness[each, survivors]
        return weights[:, :1]

    def accuracies(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """The mean of the classes' recalls, for each network and candidate."""
        return self._accuracies(weights, self._inputs(rows), rows)

    def outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Networks × candidates × classes × rows."""
        return self._signals(weights, inputs)[:, :, self.hidden :]

    def _accuracies(self, weights: np.ndarray, inputs: np.ndarray, rows: Rows) -> np.ndarray:
        outputs, counts = self.outputs(weights, inputs), rows.counts()
        own = outputs[:, :, rows.labels, np.arange(len(rows))]
        outputs[:, :, rows.labels, np.arange(len(rows))] = -np.inf
        return (own > outputs.max(axis=2)) @ (1 / counts[rows.labels]) / np.count_nonzero(counts)

    def _inputs(self, rows: Rows) -> np.ndarray:
        return np.insert(rows.features.T[self.columns], 0, 1, axis=1)

    def _signals(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        networks, candidates, units, _ = weights.shape
        from_inputs = weights[..., : self.inputs].reshape(networks, candidates * units, -1) @ inputs
        signals = from_inputs.reshape(networks, candidates, units, -1)
        for layer in self.layers:
            for kind, activation in enumerate(ACTIVATIONS):
                network, unit = np.nonzero(self.activations[:, layer] == kind)
                signals[network, :, layer.start + unit] = activation(signals[network, :, layer.start + unit])
            onward = weights[:, :, layer.stop :, self.inputs + layer.start : self.inputs + layer.stop]
            signals[:, :, layer.stop :] += onward @ signals[:, :, layer]
        return signals

    def _from_class_means(self, inputs: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Each neuron points at one class's mean of its sources, and the outputs answer the nearest mean.

        From random weights, so few generations would say more about luck than about the inputs.
        """
        classes = len(rows.classes)
        averaging = (np.eye(classes)[rows.labels] / rows.counts().clip(min=1)).astype(np.float32)
        weights = np.zeros_like(self.wired)
        for layer in [*self.layers, slice(self.hidden, None)]:
            sources = np.concatenate([inputs, self._signals(weights, inputs)[:, 0, : self.hidden]], axis=1)
            means, wired = (sources @ averaging).mT[:, :, 1:], self.wired[:, 0, layer, 1:]
            centre, variance = means.mean(axis=1, keepdims=True), sources.var(axis=2)[:, None, 1:] + 0.01
            is_output = layer.stop is None
            aims = means if is_output else means[:, (rng.integers(classes) + np.arange(wired.shape[1])) % classes]
            slopes = wired * (aims - centre) / variance
            slopes /= 1 if is_output else np.linalg.norm(slopes, axis=2, keepdims=True) + 1e-9
            weights[:, 0, layer, 1:], weights[:, 0, layer, 0] = slopes, -(slopes * (aims + centre) / 2).sum(axis=2)
        return weights

    def _mutated(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sizes = np.abs(weights).sum(axis=3, keepdims=True) / self.wired.sum(axis=3, keepdims=True)
        chosen = rng.random(weights.shape, np.float32) < _MUTATED_SHARE
        return weights + self.wired * chosen * _MUTATION_SIZE * sizes * rng.standard_normal(weights.shape, np.float32)
