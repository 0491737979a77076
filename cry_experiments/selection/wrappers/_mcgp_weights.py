"""Fits the weights of many of MCGP's networks at once, each by a genetic algorithm of its own.

The networks are padded to one shape. Their signals are, in order: a constant 1, the inputs, each layer's neurons and
the outputs. Weights are networks × candidates × neurons and outputs × the signals that feed them.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cry_experiments.data.rows import Rows
from cry_experiments.selection.wrappers._mcgp_trees import ACTIVATIONS, Source, Wiring

_CANDIDATES = 12
_MUTATED_SHARE = 0.2
_MUTATION_SIZE = 0.3


class NetworkBatch:
    """Several networks in one set of arrays, whose first axis is the network.

    Attributes:
        n_inputs: The number of input signals, with the constant.
        n_hidden: The number of hidden neurons.
        layers: Each hidden layer's place among those neurons.
        columns: The feature that each input reads.
        activations: Each hidden neuron's position in `ACTIVATIONS`, or -1 for padding.
        connected: 1 where a weight exists and 0 elsewhere, in the shape of one candidate's weights.
    """

    def __init__(self, wirings: Sequence[Wiring], classes: int) -> None:
        widths = [0] * max(len(wiring.layers) for wiring in wirings)
        for wiring in wirings:
            for depth, layer in enumerate(wiring.layers):
                widths[depth] = max(widths[depth], len(layer))
        starts = np.cumsum([0, *widths]).tolist()
        self.layers = [slice(start, stop) for start, stop in pairwise(starts)]
        self.n_hidden = starts[-1]
        self.n_inputs = 1 + max(len(wiring.features) for wiring in wirings)

        self.columns = np.zeros((len(wirings), self.n_inputs - 1), int)
        self.activations = np.full((len(wirings), self.n_hidden), -1)
        self.connected = np.zeros((len(wirings), 1, self.n_hidden + classes, self.n_inputs + self.n_hidden), np.float32)
        self.connected[..., 0] = 1  # the biases
        for network, wiring in enumerate(wirings):
            self._connect(network, wiring)

    def evolve(self, rows: Rows, generations: int, rng: np.random.Generator) -> np.ndarray:
        """Return each network's best weights, found by tournaments, uniform crossover and Gaussian mutation."""
        inputs = self._gather_inputs(rows)
        networks = np.arange(len(self.connected))[:, None]
        initial = self._initial_weights(inputs, rows, rng)
        weights = np.concatenate([initial, self._mutate(initial.repeat(_CANDIDATES - 1, axis=1), rng)], axis=1)
        fitness = self._mean_recalls(weights, inputs, rows)

        for _ in range(generations):
            # Each of a child's two parents wins a tournament of two.
            first, second = rng.integers(_CANDIDATES, size=(2, 2, *fitness.shape))
            winners = np.where(fitness[networks, first] > fitness[networks, second], first, second)
            mothers, fathers = weights[networks, winners]
            from_mother = rng.random(mothers.shape, np.float32) < 0.5
            children = self._mutate(np.where(from_mother, mothers, fathers), rng)

            weights = np.concatenate([weights, children], axis=1)
            fitness = np.hstack([fitness, self._mean_recalls(children, inputs, rows)])
            survivors = np.argsort(-fitness, axis=1, kind="stable")[:, :_CANDIDATES]
            weights = weights[networks, survivors]
            fitness = fitness[networks, survivors]
        return weights[:, :1]

    def accuracies(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """Compute the mean of the classes' recalls, for each network and candidate."""
        return self._mean_recalls(weights, self._gather_inputs(rows), rows)

    def outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Compute the outputs, as networks × candidates × classes × rows."""
        return self._forward(weights, inputs)[:, :, self.n_hidden :]

    def _connect(self, network: int, wiring: Wiring) -> None:
        self.columns[network, : len(wiring.features)] = wiring.features
        signal_of: dict[Source, int] = {feature: signal for signal, feature in enumerate(wiring.features, start=1)}
        for layer, units in zip(self.layers, wiring.layers, strict=False):
            for neuron, unit in enumerate(units, layer.start):
                signal_of[unit] = self.n_inputs + neuron
                self.activations[network, neuron] = unit.activation
                self.connected[network, 0, neuron, [signal_of[source] for source in unit.sources]] = 1
        self.connected[network, 0, self.n_hidden :, [signal_of[source] for source in wiring.output_sources]] = 1

    def _gather_inputs(self, rows: Rows) -> np.ndarray:
        """Return the constant and the input features, as networks × inputs × rows."""
        return np.insert(rows.features.T[self.columns], 0, 1, axis=1)

    def _forward(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Compute the signals of all hidden neurons and outputs."""
        n_networks, n_candidates, n_neurons, _ = weights.shape
        input_weights = weights[..., : self.n_inputs].reshape(n_networks, n_candidates * n_neurons, -1)
        signals = (input_weights @ inputs).reshape(n_networks, n_candidates, n_neurons, -1)
        for layer in self.layers:
            for kind, activation in enumerate(ACTIVATIONS):
                networks, positions = np.nonzero(self.activations[:, layer] == kind)
                neurons = layer.start + positions
                signals[networks, :, neurons] = activation(signals[networks, :, neurons])
            onward_weights = weights[:, :, layer.stop :, self.n_inputs + layer.start : self.n_inputs + layer.stop]
            signals[:, :, layer.stop :] += onward_weights @ signals[:, :, layer]
        return signals

    def _mean_recalls(self, weights: np.ndarray, inputs: np.ndarray, rows: Rows) -> np.ndarray:
        outputs = self.outputs(weights, inputs)
        row_numbers = np.arange(len(rows))
        true_class_outputs = outputs[:, :, rows.labels, row_numbers]
        outputs[:, :, rows.labels, row_numbers] = -np.inf
        is_right = true_class_outputs > outputs.max(axis=2)

        counts = rows.counts()
        return is_right @ (1 / counts[rows.labels]) / np.count_nonzero(counts)

    def _initial_weights(self, inputs: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Point each neuron at one class's mean of its sources, and make the outputs answer the nearest mean.

        From random weights, so few generations would say more about luck than about the inputs.
        """
        n_classes = len(rows.classes)
        averaging = (np.eye(n_classes)[rows.labels] / rows.counts().clip(min=1)).astype(np.float32)
        weights = np.zeros_like(self.connected)
        output_layer = slice(self.n_hidden, None)
        for layer in [*self.layers, output_layer]:
            sources = np.concatenate([inputs, self._forward(weights, inputs)[:, 0, : self.n_hidden]], axis=1)
            class_means = (sources @ averaging).mT[:, :, 1:]
            centre = class_means.mean(axis=1, keepdims=True)
            variance = sources.var(axis=2)[:, None, 1:] + 0.01
            connected = self.connected[:, 0, layer, 1:]

            if layer is output_layer:
                targets = class_means
                slopes = connected * (targets - centre) / variance
            else:  # the neurons take the classes in turn, from a random one
                targets = class_means[:, (rng.integers(n_classes) + np.arange(connected.shape[1])) % n_classes]
                slopes = connected * (targets - centre) / variance
                slopes /= np.linalg.norm(slopes, axis=2, keepdims=True) + 1e-9
            weights[:, 0, layer, 1:] = slopes
            weights[:, 0, layer, 0] = -(slopes * (targets + centre) / 2).sum(axis=2)
        return weights

    def _mutate(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Add noise to a share of the weights, in proportion to the mean size of their neuron's."""
        sizes = np.abs(weights).sum(axis=3, keepdims=True) / self.connected.sum(axis=3, keepdims=True)
        chosen = rng.random(weights.shape, np.float32) < _MUTATED_SHARE
        noise = rng.standard_normal(weights.shape, np.float32)
        return weights + self.connected * chosen * _MUTATION_SIZE * sizes * noise
