"""The measures that cry researchers report, from Praat, with its pitch range set for infants."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from feature_store.errors import require_extra
from feature_store.extractors import Extractor
from feature_store.runtime.files import short_digest
from feature_store.segmenters.cries import Cries

_LOWEST_PITCH, _HIGHEST_PITCH, _HYPERPHONATION = 150, 1550, 1000
_STEP = 0.01
_STATISTICS = {
    "mean": np.mean,
    "deviation": np.std,
    "low": lambda values: np.percentile(values, 5),
    "median": np.median,
    "high": lambda values: np.percentile(values, 95),
}
_CONTOUR = [f"pitch_contour_{place}_semitones" for place in ("start", "early", "middle", "late", "end")]
_PERTURBATIONS = {
    "jitter_local": "Get jitter (local)",
    "jitter_rap": "Get jitter (rap)",
    "shimmer_local": "Get shimmer (local)",
    "shimmer_apq5": "Get shimmer (apq5)",
}
_SERIES = (
    *("pitch_{}_hz", "pitch_change_{}_semitones_per_s", "harmonicity_{}_db", "intensity_{}_db"),
    *("formant1_{}_hz", "formant2_{}_hz", "formant3_{}_hz", "cry_length_{}_s", "pause_length_{}_s"),
)


class Prosody(Extractor):
    name = "prosody"
    requirements = ("praat-parselmouth",)
    measures_pauses = True

    @property
    def settings(self) -> Mapping[str, str | int]:
        require_extra("parselmouth", "prosody", "--features prosody")
        return {"method": 1, "parselmouth": version("praat-parselmouth"), "cries": short_digest(Cries().settings)}

    def feature_names(self) -> list[str]:
        summaries = [series.format(statistic) for series in _SERIES for statistic in _STATISTICS]
        shares = ["voiced_share", "hyperphonation_share", "crying_share", "cries_per_s"]
        return [*summaries, *_CONTOUR, *_PERTURBATIONS, *shares]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """What needs a voice is NaN in a clip that has none."""
        import parselmouth

        sound = parselmouth.Sound(samples.astype(np.float64), self.sample_rate)
        pitch = sound.to_pitch_ac(_STEP, _LOWEST_PITCH, pitch_ceiling=_HIGHEST_PITCH)
        hertz = pitch.selected_array["frequency"]
        semitones = 12 * np.log2(np.where(hertz > 0, hertz, np.nan))
        cries = Cries().find(np.array_split(samples, 1 + len(samples) // 2**16))
        lengths, pauses = cries[:, 1] - cries[:, 0], cries[1:, 0] - cries[:-1, 1]
        series = [hertz[hertz > 0], np.diff(semitones) / _STEP, *_of_the_voice(sound, pitch.xs()[hertz > 0])]

        values = [value for own in (*series, lengths, pauses) for value in _summary(own[np.isfinite(own)])]
        values += [*_contour(semitones, np.searchsorted(pitch.xs(), cries)), *_perturbations(sound, pitch)]
        values += [np.mean(hertz > 0), np.sum(hertz > _HYPERPHONATION) / max(np.sum(hertz > 0), 1)]
        return np.array([*values, lengths.sum() / sound.duration, len(cries) / sound.duration], np.float32)


def _summary(values: np.ndarray) -> list[float]:
    return [statistic(values) if len(values) else np.nan for statistic in _STATISTICS.values()]  # type: ignore[operator]


def _of_the_voice(sound: Any, times: np.ndarray) -> list[np.ndarray]:
    """Harmonicity, intensity and three formants, at the times of the voiced frames. With none, all intensity."""
    harmonicity, intensity = sound.to_harmonicity_cc(_STEP, _LOWEST_PITCH), sound.to_intensity(_LOWEST_PITCH, _STEP)
    defined = np.where(harmonicity.values[0] > -200, harmonicity.values[0], np.nan)  # Praat's mark for no voice
    formants = sound.to_formant_burg(_STEP, max_number_of_formants=4, maximum_formant=sound.sampling_frequency / 2)
    return [
        np.interp(times, harmonicity.xs(), defined),
        np.interp(times, intensity.xs(), intensity.values[0]) if len(times) else intensity.values[0],
        *(np.array([formants.get_value_at_time(number, time) for time in times]) for number in (1, 2, 3)),
    ]


def _contour(semitones: np.ndarray, cries: np.ndarray) -> np.ndarray:
    """The mean cry's pitch in each fifth of its length, from its own median. `cries` are ranges of frames."""
    melodies = [own[np.isfinite(own)] for own in [semitones[first:last] for first, last in cries] or [semitones]]
    shapes = [
        [np.median(fifth) - np.median(melody) for fifth in np.array_split(melody, len(_CONTOUR))]
        for melody in melodies
        if len(melody) >= len(_CONTOUR)
    ]
    return np.mean(shapes, axis=0) if shapes else np.full(len(_CONTOUR), np.nan)


def _perturbations(sound: Any, pitch: Any) -> list[float]:
    from parselmouth.praat import call

    pulses = call([sound, pitch], "To PointProcess (cc)")
    periods = (0, 0, 0.8 / _HIGHEST_PITCH, 1.25 / _LOWEST_PITCH, 1.3)  # with Praat's usual largest ratio of neighbours
    return [
        call(pulses, command, *periods) if "jitter" in name else call([sound, pulses], command, *periods, 1.6)
        for name, command in _PERTURBATIONS.items()
    ]


EXTRACTOR = Prosody()
