"""Cuts the quiet before, after and between the sounds of a clip to a short, fixed length.

Quiet is told by its level, and not by the cry detector, so a cry that the detector would miss is kept.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_dilation, grey_opening, median_filter

from feature_store.augmentation.effects import equalise
from feature_store.extractors import Extractor, TransformedExtractor
from feature_store.spectra import power_spectra

MAX_PAUSE_SECONDS = 0.16
_FRAME_RATE = 100
_MARGIN = round(MAX_PAUSE_SECONDS * _FRAME_RATE / 2)
"""The frames that are kept on each side of a sound."""
_LOWEST_HERTZ, _HIGHEST_HERTZ = 250, 3400
"""A telephone keeps this band, so the sample rate doesn't move the cuts, and neither does a hum."""
_LOUD_DB, _FAINT_DB, _SILENT_DB = -18, -35, -90
"""From the loudest sound."""
_PROMINENCE_DB = 8
_FRAMES_OF_A_CLICK, _FRAMES_OF_A_CRY, _FRAMES_OF_STEADY_NOISE = 5, 21, 151


def sounding_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """Marks each 10 ms that is nearly as loud as the loudest sound, or is fainter but stands out of its background."""
    power, hertz = power_spectra(samples, rate, rate // _FRAME_RATE)
    in_band = (hertz > _LOWEST_HERTZ) & (hertz < _HIGHEST_HERTZ)
    levels = median_filter(10 * np.log10(power[:, in_band].sum(axis=1) + 1e-20), _FRAMES_OF_A_CLICK, mode="mirror")
    levels -= median_filter(levels, _FRAMES_OF_A_CRY, mode="mirror").max()
    return (levels > _LOUD_DB) | (levels > np.maximum(_FAINT_DB, _background(levels) + _PROMINENCE_DB))


def _background(levels: np.ndarray) -> np.ndarray:
    """Gives the level that lasts around each frame. Digital silence is no background, or any noise would stand out."""
    recorded = np.flatnonzero(~binary_dilation(levels < _SILENT_DB, iterations=_FRAMES_OF_A_CLICK))
    if not len(recorded):
        return np.full(len(levels), _SILENT_DB)
    # The first and the last level are taken to go on, so that a short stretch of noise at an end is steady too.
    frames = np.arange(-_FRAMES_OF_STEADY_NOISE, len(levels) + _FRAMES_OF_STEADY_NOISE)
    lasting = grey_opening(np.interp(frames, recorded, levels[recorded]), _FRAMES_OF_STEADY_NOISE)
    return lasting[_FRAMES_OF_STEADY_NOISE:-_FRAMES_OF_STEADY_NOISE]


def trim(samples: np.ndarray, rate: int, keep_pauses: bool = False) -> np.ndarray:
    """Keeps the sounds, with a margin on each side. Where the clip ends too soon for that, silence is added."""
    hop = rate // _FRAME_RATE
    kept = binary_dilation(np.pad(sounding_frames(samples, rate), _MARGIN), iterations=_MARGIN)
    if keep_pauses:
        first, last = np.flatnonzero(kept)[[0, -1]]
        kept[first:last] = True
    padded = np.pad(samples, (_MARGIN * hop + hop // 2, (_MARGIN + 1) * hop))
    return padded[: len(kept) * hop][np.repeat(kept, hop)]


@dataclass(frozen=True)
class _Trimming:
    keep_pauses: bool
    equalise: bool

    @property
    def settings(self) -> Mapping[str, float]:
        """A change to what this file does needs a new method, and stored models need the old one."""
        return {"trimming_method": 1, **vars(self)}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        kept = trim(samples, rate, self.keep_pauses)
        return equalise(kept, rate) if self.equalise else kept


def with_trimming(extractor: Extractor) -> Extractor:
    """Gives an extractor that hears its clips without their quiet."""
    return TransformedExtractor(extractor, _Trimming(extractor.measures_pauses, extractor.gains_from_equalising))
