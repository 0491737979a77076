"""Training examples for the detector: excerpts of recordings, altered and mixed as spectrograms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from feature_store.segmenters.spectrogram import BANDS, FRAME_RATE, mel_filters, relative_log_power

_PITCH_FACTORS = np.geomspace(0.8, 1.25, 21).tolist()
_BAND_POSITIONS = np.linspace(0, 1, BANDS, dtype=np.float32)
_RIPPLES = np.cos(np.pi * np.arange(1, 7, dtype=np.float32)[:, None] * _BAND_POSITIONS)


class MarkedSpectrogram(NamedTuple):
    power: np.ndarray
    cries: np.ndarray
    """Start and end rows, in frames."""
    level: float
    """The mean power of the bands in the loudest frame."""
    weight: float


class Examples:
    """Draws examples at random. The spectrograms without a cry also serve as background to the others."""

    def __init__(self, spectrograms: Sequence[MarkedSpectrogram], rng: np.random.Generator) -> None:
        self._spectrograms, self._rng = spectrograms, rng
        self._weights = np.array([own.weight for own in spectrograms])
        self._background_weights = self._weights * [not len(own.cries) for own in spectrograms]

    def draw(self, frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the network's input for so many frames, and whether each is part of a cry."""
        rng = self._rng
        bands, crying = self._excerpt(self._weights, frames)
        if rng.random() < 0.3:
            change = int(rng.integers(frames))
            later, crying[change:] = self._excerpt(self._weights, frames - change)
            bands[change:] = later * self._gain(-8, 8)
        if rng.random() < 0.3 and self._background_weights.any():
            bands += self._excerpt(self._background_weights, frames)[0] * self._gain(-30, -3)
        if rng.random() < 0.25:
            decay = 10 ** (-6 / (rng.uniform(0.15, 0.9) * FRAME_RATE))  # 60 dB in that many seconds
            bands += self._gain(-15, 0) * lfilter([0, 1 - decay], [1, -decay], bands, axis=0)
        if rng.random() < 0.5:
            bands += self._noise(frames) * self._gain(-50, -12)
        if rng.random() < 0.3:
            bands *= self._band_pass()
        return relative_log_power(bands), crying

    def _excerpt(self, weights: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns mel power at another speed, pitch and timbre. Silence surrounds a recording that is too short."""
        rng = self._rng
        source = self._spectrograms[rng.choice(len(weights), p=weights / weights.sum())]
        speed = rng.uniform(0.8, 1.25) if rng.random() < 0.5 else 1
        spare = len(source.power) - speed * frames
        start = rng.uniform(min(spare, 0), max(spare, 0))
        positions = np.floor(start + speed * np.arange(frames)).astype(int)
        inside = (positions >= 0) & (positions < len(source.power))
        bands = np.zeros((frames, BANDS), np.float32)
        bands[inside] = source.power[positions[inside]] @ mel_filters(rng.choice(_PITCH_FACTORS))
        centres = positions[:, None] + 0.5
        crying = ((source.cries[:, 0] <= centres) & (centres < source.cries[:, 1])).any(axis=1)
        return bands * self._timbre(2.5) / source.level, crying & inside

    def _gain(self, least_db: float, most_db: float) -> float:
        return 10 ** (self._rng.uniform(least_db, most_db) / 10)

    def _timbre(self, deviation_db: float) -> np.ndarray:
        """Returns a smooth frequency response, as of another microphone."""
        return 10 ** (deviation_db * self._rng.standard_normal(len(_RIPPLES), np.float32) @ _RIPPLES / 10)

    def _noise(self, frames: int) -> np.ndarray:
        colour = self._timbre(2.5) * 10 ** (-self._rng.uniform(0, 2.5) * _BAND_POSITIONS)
        power = self._rng.standard_exponential((frames, len(mel_filters())), np.float32)
        return power @ mel_filters() * colour / colour.mean()

    def _band_pass(self) -> np.ndarray:
        lowest, highest = self._rng.uniform(0, 0.2), self._rng.uniform(0.85, 1)
        return 10 ** (-20 * np.abs(_BAND_POSITIONS - _BAND_POSITIONS.clip(lowest, highest)))
