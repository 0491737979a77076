"""The measures that cry researchers report, from Praat, with its pitch range set for infants.

`Prosody` gives them for a clip, as features. `CryMeasures` gives a few for one cry, as a table to analyse.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import numpy as np

from feature_store.errors import InputError, require_extra
from feature_store.extractors import Extractor
from feature_store.runtime.files import short_digest
from feature_store.segmenters.breaths import find_breaths
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import earlier_detector

_MIN_PITCH = 150
_MAX_PITCH = 1550
_HYPERPHONATION_HERTZ = 1000
_STEP_SECONDS = 0.01

_STATISTICS = ("mean", "deviation", "low", "median", "high")
_CONTOUR = [f"pitch_contour_{place}_semitones" for place in ("start", "early", "middle", "late", "end")]
_JITTER = {"jitter_local": "Get jitter (local)", "jitter_rap": "Get jitter (rap)"}
_SHIMMER = {"shimmer_local": "Get shimmer (local)", "shimmer_apq5": "Get shimmer (apq5)"}
_SERIES = (
    "pitch_{}_hz",
    "pitch_change_{}_semitones_per_s",
    "harmonicity_{}_db",
    "intensity_{}_db",
    "formant1_{}_hz",
    "formant2_{}_hz",
    "formant3_{}_hz",
    "cry_length_{}_s",
    "pause_length_{}_s",
)


@dataclass(frozen=True)
class Prosody(Extractor):
    """Gives statistics of pitch, voice quality, formants and rhythm. What needs a voice is NaN in a clip with none.

    Attributes:
        method: 1 takes the cries of 0.3.0's detector as they are. It is kept for the models that learnt from it.
    """

    method: int = 2
    name = "prosody"
    requirements = ("praat-parselmouth",)
    measures_pauses = True

    @property
    def settings(self) -> Mapping[str, str | int]:
        require_extra("parselmouth", "prosody", "--features prosody")
        cries = short_digest(self._finder.settings)
        return {"method": self.method, "parselmouth": version("praat-parselmouth"), "cries": cries}

    @property
    def spelling(self) -> str:
        return f"{self.name}:1" if self.method == 1 else self.name

    def variant(self, argument: str) -> Self:
        if argument != "1":
            raise InputError(f"There is no prosody:{argument}. Give prosody, or prosody:1 for that of release 0.3.0.")
        return type(self)(method=1)

    def feature_names(self) -> list[str]:
        summaries = [series.format(statistic) for series in _SERIES for statistic in _STATISTICS]
        shares = ["voiced_share", "hyperphonation_share", "crying_share", "cries_per_s"]
        return [*summaries, *_CONTOUR, *_JITTER, *_SHIMMER, *shares]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        sound, pitch = _track_pitch(samples, self.sample_rate)
        hertz = pitch.selected_array["frequency"]
        voiced = hertz > 0
        semitones = 12 * np.log2(np.where(voiced, hertz, np.nan))

        cries = self._find_cries(samples, voiced.sum() >= len(_CONTOUR))
        cry_lengths = cries[:, 1] - cries[:, 0]
        pause_lengths = cries[1:, 0] - cries[:-1, 1]

        pitch_changes = np.diff(semitones) / _STEP_SECONDS
        voice_series = _measure_voice(sound, pitch.xs()[voiced])
        values = []
        for series in (hertz[voiced], pitch_changes, *voice_series, cry_lengths, pause_lengths):
            values += _summarise(series)
        values.extend(_mean_contour(semitones, np.searchsorted(pitch.xs(), cries)))
        values += _measure_perturbations(sound, pitch)
        values += [
            np.mean(voiced),
            np.sum(hertz > _HYPERPHONATION_HERTZ) / max(np.sum(voiced), 1),
            cry_lengths.sum() / sound.duration,
            len(cries) / sound.duration,
        ]
        return np.array(values, np.float32)

    @property
    def _finder(self) -> Cries:
        return Cries(earlier_detector()) if self.method == 1 else Cries()

    def _find_cries(self, samples: np.ndarray, has_voice: bool) -> np.ndarray:
        """Return the start and the end of each breath of crying."""
        cries = self._finder.find(np.array_split(samples, 1 + len(samples) // 2**16))
        if self.method == 1:
            return cries
        if has_voice and not len(cries):  # the detector often misses a cry that was cut out of its bout
            return find_breaths(samples, self.sample_rate)
        excerpts = [samples[first:last] for first, last in np.round(cries * self.sample_rate).astype(int)]
        breaths = [
            start + find_breaths(each, self.sample_rate) for start, each in zip(cries[:, 0], excerpts, strict=True)
        ]
        return np.concatenate(breaths) if breaths else cries


class CryMeasures(Extractor):
    """Gives the F0 and the voice quality of one cry, with units in their names. What can't be measured is NaN."""

    name = "cry_measures"

    def __init__(self) -> None:
        require_extra("parselmouth", "prosody", "Measuring F0, jitter, shimmer and harmonicity")

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"method": 1, "parselmouth": version("praat-parselmouth"), "pitch": f"{_MIN_PITCH}-{_MAX_PITCH}"}

    def feature_names(self) -> list[str]:
        return [
            *("breaths", "longest_breath_s", "voiced_percent"),
            *("f0_median_hz", "f0_p05_hz", "f0_p95_hz", "f0_range_semitones", "f0_iqr_semitones"),
            *(f"f0_contour_{fifth}_hz" for fifth in range(1, 6)),
            *("jitter_local_percent", "jitter_rap_percent", "shimmer_local_percent", "shimmer_apq5_percent"),
            "harmonicity_db",
        ]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        breaths = find_breaths(samples, self.sample_rate)
        sound, pitch = _track_pitch(samples, self.sample_rate)
        hertz = pitch.selected_array["frequency"]
        values = [len(breaths), np.diff(breaths).max(), 100 * np.mean(hertz > 0)]
        if np.count_nonzero(hertz) < len(_CONTOUR):
            return np.array(values + [np.nan] * (len(self.feature_names()) - len(values)), np.float32)

        low, lower, median, upper, high = np.percentile(hertz[hertz > 0], [5, 25, 50, 75, 95])
        values += [median, low, high, 12 * np.log2(high / low), 12 * np.log2(upper / lower)]
        values += [np.median(fifth[fifth > 0]) if fifth.any() else np.nan for fifth in np.array_split(hertz, 5)]
        values += [100 * share for share in _measure_perturbations(sound, pitch)]
        _, harmonicity = _track_harmonicity(sound)
        values.append(_summarise(harmonicity)[0])
        return np.array(values, np.float32)


def stored_spelling(spelling: str, settings: Mapping[str, Any]) -> str:
    """Return a stored model's `--features` with the method of `prosody` that its extractors' settings name."""
    prosody = settings.get(Prosody.name, settings)
    if "parselmouth" not in prosody or prosody["method"] != 1:
        return spelling
    return ",".join(Prosody(method=1).spelling if word == Prosody.name else word for word in spelling.split(","))


def _track_pitch(samples: np.ndarray, rate: int) -> tuple[Any, Any]:
    """Return Praat's Sound and its Pitch."""
    import parselmouth

    sound = parselmouth.Sound(samples.astype(np.float64), rate)
    return sound, sound.to_pitch_ac(_STEP_SECONDS, _MIN_PITCH, pitch_ceiling=_MAX_PITCH)


def _track_harmonicity(sound: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of frames, and their harmonicity in decibels or NaN."""
    harmonicity = sound.to_harmonicity_cc(_STEP_SECONDS, _MIN_PITCH)
    decibels = harmonicity.values[0]
    return harmonicity.xs(), np.where(decibels > -200, decibels, np.nan)  # -200 is Praat's mark for no voice


def _summarise(series: np.ndarray) -> list[float]:
    """Return the `_STATISTICS` of a series' finite values."""
    values = series[np.isfinite(series)]
    if not len(values):
        return [np.nan] * len(_STATISTICS)
    return [np.mean(values), np.std(values), np.percentile(values, 5), np.median(values), np.percentile(values, 95)]


def _measure_voice(sound: Any, times: np.ndarray) -> list[np.ndarray]:
    """Return the harmonicity, the intensity and three formants, at the times of the voiced frames.

    If no frame is voiced, the intensity is that of the whole clip.
    """
    series = [np.interp(times, *_track_harmonicity(sound))]

    intensity = sound.to_intensity(_MIN_PITCH, _STEP_SECONDS)
    if len(times):
        series.append(np.interp(times, intensity.xs(), intensity.values[0]))
    else:
        series.append(intensity.values[0])

    nyquist = sound.sampling_frequency / 2
    formants = sound.to_formant_burg(_STEP_SECONDS, max_number_of_formants=4, maximum_formant=nyquist)
    for number in (1, 2, 3):
        series.append(np.array([formants.get_value_at_time(number, time) for time in times]))
    return series


def _mean_contour(semitones: np.ndarray, cries: np.ndarray) -> np.ndarray:
    """Return the mean cry's pitch in each fifth of its length, relative to its median. `cries` are ranges of frames."""
    stretches = [semitones[first:last] for first, last in cries] or [semitones]
    contours = []
    for stretch in stretches:
        melody = stretch[np.isfinite(stretch)]
        if len(melody) >= len(_CONTOUR):
            fifths = np.array_split(melody, len(_CONTOUR))
            contours.append([np.median(fifth) - np.median(melody) for fifth in fifths])
    return np.mean(contours, axis=0) if contours else np.full(len(_CONTOUR), np.nan)


def _measure_perturbations(sound: Any, pitch: Any) -> list[float]:
    """Return the measures of jitter, and then those of shimmer."""
    from parselmouth.praat import call

    pulses = call([sound, pitch], "To PointProcess (cc)")
    # The whole clip, the shortest and the longest period, and Praat's usual largest ratio of neighbouring periods.
    limits = (0, 0, 0.8 / _MAX_PITCH, 1.25 / _MIN_PITCH, 1.3)
    jitter = [call(pulses, command, *limits) for command in _JITTER.values()]
    shimmer = [call([sound, pulses], command, *limits, 1.6) for command in _SHIMMER.values()]
    return jitter + shimmer


EXTRACTOR = Prosody()
