"""Finds cry units: a small network tells which stretches of high, voiced sound are an infant's.

`python -m benchmarks.cry_finder` fits the network, and scores it on other subjects.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from feature_store.runtime.files import fingerprint
from feature_store.segmenters import Segmenter
from feature_store.segmenters._utterances import utterances

NETWORK = Path(__file__).with_name("cries.json")
_LEAST_PROBABILITY = 0.7


class Cries(Segmenter):
    name = "cries"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"method": 1, "network": fingerprint(_network()), "threshold": _LEAST_PROBABILITY}

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        spans = [span for span, traits in utterances(blocks) if _probability(traits) >= _LEAST_PROBABILITY]
        return np.array(spans, np.float32).reshape(-1, 2)


def _probability(traits: Mapping[str, float]) -> float:
    network = _network()
    hidden = sum(value * np.array(network["weights"][name]) for name, value in traits.items())
    return expit(np.tanh(hidden + np.array(network["biases"])) @ network["output_weights"] + network["output_bias"])


@cache
def _network() -> dict[str, Any]:
    return json.loads(NETWORK.read_bytes())
