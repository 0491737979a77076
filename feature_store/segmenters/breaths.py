"""Parts a stretch of crying into breaths, at the dips in its level. A detector's cry may run over several."""

import numpy as np
from scipy.ndimage import median_filter

from feature_store.spectra import power_spectra

_FRAME_RATE = 100
_MIN_HERTZ = 250
_MAX_HERTZ = 3400
_QUIET_DB = 35
"""The ends of a stretch are cut where they are so far below its loudest frame."""
_MIN_DIP_DB = 15
_MIN_FRAMES = 12
"""A shorter dip is a catch in the voice, and a shorter sound is a gasp."""


def find_breaths(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return the start and the end in seconds of each breath's sound. There is always at least one."""
    from scipy.signal import find_peaks  # slow to import, and reading any model imports this file

    power, hertz = power_spectra(samples, rate, rate // _FRAME_RATE)
    levels = 10 * np.log10(power[:, (hertz > _MIN_HERTZ) & (hertz < _MAX_HERTZ)].sum(axis=1) + 1e-20)
    levels = median_filter(levels, 3, mode="mirror")
    quiet = levels.max() - _QUIET_DB
    first, last = np.flatnonzero(levels > quiet)[[0, -1]]

    _, dips = find_peaks(-np.maximum(levels, quiet), prominence=_MIN_DIP_DB, width=_MIN_FRAMES)
    sounds = np.column_stack([np.r_[first, dips["right_ips"]], np.r_[dips["left_ips"], last]])
    breaths = sounds[sounds[:, 1] - sounds[:, 0] >= _MIN_FRAMES]
    return (breaths if len(breaths) else np.array([[first, last]])) / _FRAME_RATE
