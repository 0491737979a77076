"""A cry detector's weights, their file, and the score that they give to each frame of a recording.

A detector has two networks. The first says where each cry starts and ends. The verifier has learnt to tell cries from
song and speech, and lets the first one's score stand only near crying that it hears too. One network that was taught
both cut unseen infants' cries less well. A detector of format 1 has no verifier.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.special import expit

from feature_store.errors import InputError, require_format
from feature_store.runtime.files import arrays_digest, atomic_write
from feature_store.segmenters import network
from feature_store.segmenters.spectrogram import (
    BANDS,
    FRAME_RATE,
    LEVEL_CONTEXT,
    mel_filters,
    power_spectra,
    relative_log_power,
)

FORMAT_VERSION = 2
SHIPPED_WEIGHTS = Path(__file__).with_name("detector.safetensors")
_VERSION_KEY = "cry_detector_format_version"
_SHAPES_BY_VERSION = {
    1: network.SHAPES,
    2: network.SHAPES | {network.VERIFIER + name: shape for name, shape in network.VERIFIER_SHAPES.items()},
}

# The verifier's rule was chosen on validation subjects, as the most lenient that took no voice for a cry.
_VERIFIER_BIAS = 1.5
_VERIFIER_HOLD = FRAME_RATE // 10
"""Its score must hold for so many frames on each side of a frame."""
_VERIFIER_REACH = 3 * FRAME_RATE
_MIN_SCORE_TO_VERIFY = 0.04
"""No threshold is this low, so the verifier needn't run where the first network hears next to nothing."""

_CONTEXT = LEVEL_CONTEXT + network.VERIFIER_CONTEXT + _VERIFIER_HOLD + _VERIFIER_REACH


class Detector:
    """The weights of a cry detector. They are immutable, and two detectors with the same weights are equal."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.format_version = 1 if weights.keys() == network.SHAPES.keys() else FORMAT_VERSION
        names = _SHAPES_BY_VERSION[self.format_version]
        self.weights = {name: np.array(weights[name], np.float32, order="C") for name in names}
        for array in self.weights.values():
            array.setflags(write=False)
        self.digest = arrays_digest(self.weights.values())[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Detector) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Detector {self.digest}>"

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote. Raises InputError for any other."""
        advice = "Give the .safetensors file that fitting a detector wrote."
        try:
            with safe_open(path, "numpy") as file:
                version = (file.metadata() or {}).get(_VERSION_KEY, "")
                if not version.isdecimal():
                    raise InputError(f"{path} is not a cry detector. {advice}")
                require_format(f"The cry detector {path}", int(version), FORMAT_VERSION)
                weights = file.get_tensors()
        except (OSError, SafetensorError) as error:
            raise InputError(f"Can't read the cry detector {path} ({error}). {advice}") from error

        shapes = {name: array.shape for name, array in weights.items() if np.isfinite(array).all()}
        if shapes != _SHAPES_BY_VERSION.get(int(version)):
            raise InputError(f"The cry detector {path} is damaged: some weights are missing or wrong. {advice}")
        return cls(weights)

    def save(self, path: Path) -> None:
        """Write the weights as a safetensors file."""
        with atomic_write(path) as temporary:
            temporary.write_bytes(save(self.weights, {_VERSION_KEY: str(self.format_version)}))

    def without_verifier(self) -> "Detector":
        """Return a detector that has only this one's first network."""
        return Detector(network.split_networks(self.weights)[0])

    def frame_scores(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield, a piece at a time, a score from 0 to 1 for each 20 ms of 16 kHz samples. A cry scores high."""
        bands = np.empty((0, BANDS), np.float32)
        n_scored = 0  # the first frames of `bands` have been scored, and are kept as context
        for spectra in power_spectra(blocks):
            n_ready = len(bands) - _CONTEXT  # later frames wait for the context that follows them
            if n_ready > n_scored:
                yield self._score_frames(bands, n_scored, n_ready)
                n_scored = min(n_ready, _CONTEXT)
                bands = bands[n_ready - n_scored :]
            bands = np.concatenate([bands, spectra @ mel_filters()])
        if len(bands):
            yield self._score_frames(bands, n_scored, len(bands))

    def _score_frames(self, bands: np.ndarray, first: int, last: int) -> np.ndarray:
        """Score the frames from `first` up to `last`. The others are their context."""
        features = relative_log_power(bands)
        first_network, *verifiers = network.split_networks(self.weights)
        scores = expit(_compute_logits(features, first_network, first, last, network.CONTEXT))
        to_verify = np.flatnonzero(scores > _MIN_SCORE_TO_VERIFY)
        if not verifiers or not len(to_verify):
            return scores

        frames = first + to_verify
        start = max(frames[0] - _VERIFIER_HOLD - _VERIFIER_REACH, 0)
        end = min(frames[-1] + 1 + _VERIFIER_HOLD + _VERIFIER_REACH, len(features))
        logits = _compute_logits(features, verifiers[0], start, end, network.VERIFIER_CONTEXT)
        held = minimum_filter1d(expit(logits + _VERIFIER_BIAS), 2 * _VERIFIER_HOLD + 1)
        best_nearby = maximum_filter1d(held, 2 * _VERIFIER_REACH + 1)[frames - start]
        scores[to_verify] = np.minimum(scores[to_verify], np.maximum(best_nearby, _MIN_SCORE_TO_VERIFY))
        return scores


def _compute_logits(
    features: np.ndarray, weights: Mapping[str, np.ndarray], first: int, last: int, context: int
) -> np.ndarray:
    """Run one network on the frames from `first` up to `last`, with so many frames of context on each side."""
    before = min(first, context)
    logits = network.logits(features[None, first - before : last + context], weights)
    return logits[0, before : before + last - first]


@cache
def shipped_detector() -> Detector:
    """Return the detector that comes with the package. `scripts/fit_detector.py` rebuilds it."""
    return Detector.load(SHIPPED_WEIGHTS)


@cache
def earlier_detector() -> Detector:
    """Return the detector of release 0.3.0, on which its models, studies and runs depend without having stored it.

    It is the shipped detector's first network, and a test fails if that changes.
    """
    return shipped_detector().without_verifier()
