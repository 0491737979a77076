"""Training examples for the detector: excerpts of recordings, augmented and mixed as spectrograms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from feature_store.segmenters.spectrogram import BANDS, FRAME_RATE, mel_filters, relative_log_power

_PITCH_FACTORS = np.geomspace(0.8, 1.25, 21).tolist()
_BAND_POSITIONS = np.linspace(0, 1, BANDS, dtype=np.float32)
_RIPPLES = np.cos(np.pi * np.arange(1, 7, dtype=np.float32)[:, None] * _BAND_POSITIONS)
_TIMBRE_DEVIATION_DB = 2.5


class MarkedSpectrogram(NamedTuple):
    """A recording's power spectra, with its marked cries."""

    power: np.ndarray
    cries: np.ndarray
    """Rows of start and end, in frames."""
    level: float
    """The mean power of the bands in the loudest frame."""
    weight: float
    """How often it is drawn, relative to the others."""


class ExampleSampler:
    """Draws augmented examples at random. The spectrograms without a cry also serve as background to the others."""

    def __init__(self, spectrograms: Sequence[MarkedSpectrogram], rng: np.random.Generator) -> None:
        self._spectrograms = spectrograms
        self._rng = rng
        self._weights = np.array([spectrogram.weight for spectrogram in spectrograms])
        has_cries = [len(spectrogram.cries) > 0 for spectrogram in spectrograms]
        self._background_weights = np.where(has_cries, 0, self._weights)

    def draw(self, n_frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's input for one example, and whether each of its frames is part of a cry."""
        rng = self._rng
        bands, crying = self._draw_excerpt(self._weights, n_frames)

        if rng.random() < 0.3:  # a cut to another recording
            cut = int(rng.integers(n_frames))
            later_bands, later_crying = self._draw_excerpt(self._weights, n_frames - cut)
            bands[cut:] = later_bands * self._draw_gain(-8, 8)
            crying[cut:] = later_crying
        if rng.random() < 0.3 and self._background_weights.any():
            background, _ = self._draw_excerpt(self._background_weights, n_frames)
            bands += background * self._draw_gain(-30, -3)
        if rng.random() < 0.25:  # reverberation
            decay = 10 ** (-6 / (rng.uniform(0.15, 0.9) * FRAME_RATE))  # 60 dB in that many seconds
            bands += self._draw_gain(-15, 0) * lfilter([0, 1 - decay], [1, -decay], bands, axis=0)
        if rng.random() < 0.5:
            bands += self._draw_noise(n_frames) * self._draw_gain(-50, -12)
        if rng.random() < 0.3:
            bands *= self._draw_band_pass()
        return relative_log_power(bands), crying

    def _draw_excerpt(self, weights: np.ndarray, n_frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Return mel power at another speed, pitch and timbre, and its labels. Silence surrounds a short recording."""
        rng = self._rng
        source = self._spectrograms[rng.choice(len(weights), p=weights / weights.sum())]
        speed = rng.uniform(0.8, 1.25) if rng.random() < 0.5 else 1
        spare_frames = len(source.power) - speed * n_frames
        start = rng.uniform(min(spare_frames, 0), max(spare_frames, 0))
        positions = np.floor(start + speed * np.arange(n_frames)).astype(int)
        inside = (positions >= 0) & (positions < len(source.power))

        bands = np.zeros((n_frames, BANDS), np.float32)
        bands[inside] = source.power[positions[inside]] @ mel_filters(rng.choice(_PITCH_FACTORS))

        centres = positions[:, None] + 0.5
        crying = ((source.cries[:, 0] <= centres) & (centres < source.cries[:, 1])).any(axis=1)
        return bands * self._draw_timbre() / source.level, crying & inside

    def _draw_gain(self, min_db: float, max_db: float) -> float:
        return 10 ** (self._rng.uniform(min_db, max_db) / 10)

    def _draw_timbre(self) -> np.ndarray:
        """Return a smooth frequency response, as of another microphone."""
        return 10 ** (_TIMBRE_DEVIATION_DB * self._rng.standard_normal(len(_RIPPLES), np.float32) @ _RIPPLES / 10)

    def _draw_noise(self, n_frames: int) -> np.ndarray:
        colour = self._draw_timbre() * 10 ** (-self._rng.uniform(0, 2.5) * _BAND_POSITIONS)
        power = self._rng.standard_exponential((n_frames, len(mel_filters())), np.float32)
        return power @ mel_filters() * colour / colour.mean()

    def _draw_band_pass(self) -> np.ndarray:
        low = self._rng.uniform(0, 0.2)
        high = self._rng.uniform(0.85, 1)
        return 10 ** (-20 * np.abs(_BAND_POSITIONS - _BAND_POSITIONS.clip(low, high)))
