"""What a recording says about its voice and its circumstances: long-term spectra, clipping and DC offset."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, rfft

from feature_store.audio import SAMPLE_RATE, in_pieces
from feature_store.extractors import StreamExtractor
from feature_store.spectra import hann, mel_filters

SECONDS_IN_A_ROW = 30
BANDS = 48
MEAN, DEVIATION, BACKGROUND = (slice(part * BANDS, (part + 1) * BANDS) for part in range(3))
CLIPPING, OFFSET = 3 * BANDS, 3 * BANDS + 1
_WINDOW, _HOP = 512, 256
_CRY_PERIODS = slice(SAMPLE_RATE // 1000, SAMPLE_RATE // 200)
_LEAST_PERIODICITY, _VOICE_RANGE_DB = 0.35, 20


class RecordingStatistics(StreamExtractor):
    """Gives a row for each half minute. Its spectra are in decibels from the level of its loud frames.

    The background is the quietest tenth of the frames, less any that hold a voice. It is NaN if all of them do.
    """

    name = "statistics"

    @property
    def settings(self) -> Mapping[str, int]:
        return {"method": 1, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        spectra = [f"{part}{band}" for part in ("mean", "deviation", "background") for band in range(BANDS)]
        return [*spectra, "clipped_share", "offset"]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        pieces = in_pieces(blocks, SECONDS_IN_A_ROW * SAMPLE_RATE)
        return np.array([_row(piece) for piece in pieces if len(piece) >= _WINDOW], np.float32)


def _row(samples: np.ndarray) -> np.ndarray:
    centred = samples - samples.mean()
    magnitudes = np.abs(rfft(sliding_window_view(centred, _WINDOW)[::_HOP] * hann(_WINDOW))) + 1e-6
    levels = 10 * np.log10((magnitudes**2).sum(axis=1))
    loud = np.percentile(levels, 95)
    bands = 10 * np.log10(magnitudes**2 @ mel_filters(SAMPLE_RATE, _WINDOW, BANDS)) - loud

    quiet = np.argsort(levels)[: len(levels) // 10 + 1]
    autocorrelation = irfft(magnitudes[quiet])
    periodic = autocorrelation[:, _CRY_PERIODS].max(axis=1) > _LEAST_PERIODICITY * autocorrelation[:, 0]
    pauses = quiet[~periodic | (levels[quiet] < loud - _VOICE_RANGE_DB)]
    background = bands[pauses].mean(axis=0) if len(pauses) else np.full(BANDS, np.nan)
    clipped = np.mean(np.abs(samples) > 0.9 * np.abs(samples).max())
    return np.r_[bands.mean(axis=0), bands.std(axis=0), background, clipped, samples.mean()]
