"""A cry detector's weights, their file, and the score that they give to each frame of a recording."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import expit

from feature_store.errors import InputError, require_format
from feature_store.runtime.files import arrays_digest, atomic_write
from feature_store.segmenters import network
from feature_store.segmenters.spectrogram import BANDS, LEVEL_CONTEXT, mel_filters, power_spectra, relative_log_power

FORMAT_VERSION = 1
SHIPPED_WEIGHTS = Path(__file__).with_name("detector.safetensors")
_VERSION_KEY = "cry_detector_format_version"
_CONTEXT = LEVEL_CONTEXT + network.CONTEXT


class Detector:
    """The weights of a cry detector. They are immutable, and two detectors with the same weights are equal."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = {name: np.array(weights[name], np.float32, order="C") for name in network.SHAPES}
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
        if shapes != network.SHAPES:
            raise InputError(f"The cry detector {path} is damaged: some weights are missing or wrong. {advice}")
        return cls(weights)

    def save(self, path: Path) -> None:
        """Write the weights as a safetensors file."""
        with atomic_write(path) as temporary:
            temporary.write_bytes(save(self.weights, {_VERSION_KEY: str(FORMAT_VERSION)}))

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
        before = min(first, network.CONTEXT)
        features = relative_log_power(bands)[None, first - before : last + network.CONTEXT]
        return expit(network.logits(features, self.weights)[0, before : before + last - first])


@cache
def shipped_detector() -> Detector:
    """Return the detector that comes with the package. `scripts/fit_detector.py` rebuilds it."""
    return Detector.load(SHIPPED_WEIGHTS)
