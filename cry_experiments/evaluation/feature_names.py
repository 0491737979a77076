"""What a feature's name says: its acoustic group, and in words what is measured, how it is summed up, and its unit.

As in openSMILE, a feature is a descriptor, which is measured in each frame, and a statistic of it over the clip.
"""

import re
from typing import NamedTuple

OTHER_FEATURE_GROUP = "other"
FEATURE_GROUPS = ("pitch", "loudness", "voice quality", "spectrum", "rhythm", OTHER_FEATURE_GROUP)

# The first that matches decides. Each is anchored, because a statistic's name may hold any of these words.
_GROUP_PATTERNS = {
    "rhythm": r"loudnesspeaks|(mean|stddev)?(un)?voicedsegment|f0final_sma_ff0|(cry|pause)_length|cries_per"
    r"|(voiced|crying)_share",
    "voice quality": r"jitter|shimmer|loghnr|hnr|harmonicity|voicingfinal|logrelf0",
    "pitch": r"f0|pitch|hyperphonation",
    "loudness": r"audspec(rasta)?_lengthl1norm|pcm_(rms|log)?energy|loudness|equivalentsoundlevel|intensity|mfcc0(_|$)",
    "spectrum": r"audspec|pcm_fftmag|pcm_zcr|mfcc|spectral|alpharatio|hammarberg|slope|f[123](freq|band|ampl)|formant"
    r"|mel\d",
}
_FEATURE_SET_PREFIX = re.compile(r"(\w+)\.(?=[A-Za-z])")


def feature_group_of(name: str) -> str:
    """Return which of the `FEATURE_GROUPS` a feature belongs to."""
    _, feature = _split_feature_set(name)
    for feature_group, pattern in _GROUP_PATTERNS.items():
        if re.match(pattern, feature.lower()):
            return feature_group
    return OTHER_FEATURE_GROUP


def readable_name(name: str) -> str:
    """Return a feature's name in words, followed by its set's if sets were combined. An unknown name stays as it is."""
    feature_set, feature = _split_feature_set(name)
    words = (
        _EGEMAPS_AND_PROSODY.get(feature)
        or _parse(feature, _COMPARE_NAME, _COMPARE_DESCRIPTORS, _COMPARE_STATISTICS)
        or _parse(feature, _FRAME_SUMMARY_NAME, _FRAME_DESCRIPTORS, _PROSODY_STATISTICS)
    )
    if not words:
        return name
    return f"{words} [{feature_set}]" if feature_set else words


def is_egemaps_or_prosody(name: str) -> bool:
    """Return whether a feature is of one of the two small sets that can be interpreted one by one."""
    _, feature = _split_feature_set(name)
    return feature in _EGEMAPS_AND_PROSODY


class _Term(NamedTuple):
    """A descriptor or a statistic in words. In a statistic's unit, {} stands for the descriptor's."""

    words: str
    unit: str = ""


def _split_feature_set(name: str) -> tuple[str, str]:
    """Return the set's name that a combined set put in front, or an empty one, and the rest of the name."""
    match = _FEATURE_SET_PREFIX.match(name)
    if not match:
        return "", name
    return match[1], name[match.end() :]


def _parse(
    feature: str, pattern: re.Pattern[str], descriptors: dict[str, _Term], statistics: dict[str, _Term]
) -> str | None:
    match = pattern.fullmatch(feature)
    if not match or match["descriptor"] not in descriptors or match["statistic"] not in statistics:
        return None

    words, unit = descriptors[match["descriptor"]]
    words = words.format(match["number"])
    descriptor = _Term(f"{_DELTAS[match['delta']]} {words}") if match["delta"] else _Term(words, unit)
    return _describe(descriptor, statistics[match["statistic"]])


def _describe(descriptor: _Term, statistic: _Term) -> str:
    words = f"{descriptor.words}: {statistic.words}"
    if descriptor.unit and statistic.unit:
        words += f" ({statistic.unit.format(descriptor.unit)})"
    return words


def _describe_egemaps_and_prosody() -> dict[str, str]:
    """Return every name of these two sets in words."""
    descriptors = dict(_EGEMAPS_DESCRIPTORS)
    for mark, voicing in _VOICING.items():
        for template, (words, unit) in _EGEMAPS_SPECTRAL_DESCRIPTORS.items():
            descriptors[template.format(mark)] = _Term(words + voicing, unit)

    names = dict(_WHOLE_NAMES)
    for descriptor_name, descriptor in descriptors.items():
        for statistic_name, statistic in _EGEMAPS_STATISTICS.items():
            for smoothing in ("sma3", "sma3nz"):
                names[f"{descriptor_name}_{smoothing}_{statistic_name}"] = _describe(descriptor, statistic)
    for template, descriptor in _PROSODY_DESCRIPTORS.items():
        for statistic_name, statistic in _PROSODY_STATISTICS.items():
            names[template.format(statistic_name)] = _describe(descriptor, statistic)
    return names


# eGeMAPS and prosody

_FORMANTS = (1, 2, 3)
_EGEMAPS_DESCRIPTORS = {
    "F0semitoneFrom27.5Hz": _Term("pitch", "semitones"),
    "loudness": _Term("loudness"),
    "jitterLocal": _Term("jitter"),
    "shimmerLocaldB": _Term("shimmer", "dB"),
    "HNRdBACF": _Term("harmonics-to-noise ratio", "dB"),
    "logRelF0-H1-H2": _Term("harmonic difference H1–H2", "dB"),
    "logRelF0-H1-A3": _Term("harmonic difference H1–A3", "dB"),
    **{f"F{n}frequency": _Term(f"formant {n} frequency", "Hz") for n in _FORMANTS},
    **{f"F{n}bandwidth": _Term(f"formant {n} bandwidth", "Hz") for n in _FORMANTS},
    **{f"F{n}amplitudeLogRelF0": _Term(f"formant {n} level relative to F0", "dB") for n in _FORMANTS},
}
_VOICING = {"": "", "V": " when voiced", "UV": " when unvoiced"}
_EGEMAPS_SPECTRAL_DESCRIPTORS = {  # {} stands for a mark of voicing
    "alphaRatio{}": _Term("alpha ratio", "dB"),
    "hammarbergIndex{}": _Term("Hammarberg index", "dB"),
    "slope{}0-500": _Term("spectral slope at 0–500 Hz"),
    "slope{}500-1500": _Term("spectral slope at 500–1500 Hz"),
    "spectralFlux{}": _Term("spectral flux"),
    **{f"mfcc{n}{{}}": _Term(f"spectral shape (MFCC {n})") for n in (1, 2, 3, 4)},
}
_SLOPES = {
    "meanRisingSlope": "mean rising slope",
    "stddevRisingSlope": "deviation of rising slopes",
    "meanFallingSlope": "mean falling slope",
    "stddevFallingSlope": "deviation of falling slopes",
}
_EGEMAPS_STATISTICS = {
    "amean": _Term("mean", "{}"),
    "stddevNorm": _Term("coefficient of variation"),
    "percentile20.0": _Term("20th percentile", "{}"),
    "percentile50.0": _Term("median", "{}"),
    "percentile80.0": _Term("80th percentile", "{}"),
    "pctlrange0-2": _Term("range, 20th to 80th percentile", "{}"),
    **{name: _Term(words, "{}/s") for name, words in _SLOPES.items()},
}
_PROSODY_DESCRIPTORS = {  # {} stands for the statistic
    "pitch_{}_hz": _Term("pitch", "Hz"),
    "pitch_change_{}_semitones_per_s": _Term("pitch change", "semitones/s"),
    "harmonicity_{}_db": _Term("harmonics-to-noise ratio", "dB"),
    "intensity_{}_db": _Term("intensity", "dB"),
    **{f"formant{n}_{{}}_hz": _Term(f"formant {n} frequency", "Hz") for n in _FORMANTS},
    "cry_length_{}_s": _Term("cry length", "s"),
    "pause_length_{}_s": _Term("pause length", "s"),
}
_PROSODY_STATISTICS = {
    "mean": _Term("mean", "{}"),
    "deviation": _Term("standard deviation", "{}"),
    "low": _Term("5th percentile", "{}"),
    "median": _Term("median", "{}"),
    "high": _Term("95th percentile", "{}"),
}
_FIFTHS = {"start": "first", "early": "second", "middle": "middle", "late": "fourth", "end": "last"}
_WHOLE_NAMES = {
    "loudnessPeaksPerSec": "loudness peaks per second",
    "VoicedSegmentsPerSec": "voiced stretches per second",
    "MeanVoicedSegmentLengthSec": "length of voiced stretches: mean (s)",
    "StddevVoicedSegmentLengthSec": "length of voiced stretches: standard deviation (s)",
    "MeanUnvoicedSegmentLength": "length of unvoiced stretches: mean (s)",
    "StddevUnvoicedSegmentLength": "length of unvoiced stretches: standard deviation (s)",
    "equivalentSoundLevel_dBp": "equivalent sound level (dB)",
    **{
        f"pitch_contour_{place}_semitones": f"pitch contour: {fifth} fifth of a cry (semitones)"
        for place, fifth in _FIFTHS.items()
    },
    "jitter_local": "jitter: local",
    "jitter_rap": "jitter: relative average perturbation",
    "shimmer_local": "shimmer: local",
    "shimmer_apq5": "shimmer: five-point perturbation quotient",
    "voiced_share": "share of time that is voiced",
    "hyperphonation_share": "hyperphonation: share of voiced time above 1000 Hz",
    "crying_share": "share of time spent crying",
    "cries_per_s": "cries per second",
}
_EGEMAPS_AND_PROSODY = _describe_egemaps_and_prosody()


# ComParE, and the summaries of frames. There are thousands, so their names are parsed.

_DELTAS = {"_de": "change in", "_delta": "change in", "_delta2": "acceleration of"}
_COMPARE_NAME = re.compile(r"(?P<descriptor>.+)_sma(?P<delta>_de)?(\[(?P<number>\d+)\])?_(?P<statistic>.+)")
_COMPARE_DESCRIPTORS = {  # {} stands for the number of a band or coefficient
    "audspec_lengthL1norm": _Term("loudness"),
    "audspecRasta_lengthL1norm": _Term("loudness modulation"),
    "pcm_RMSenergy": _Term("RMS energy"),
    "pcm_zcr": _Term("zero-crossing rate"),
    "audSpec_Rfilt": _Term("modulation in auditory band {}"),
    "pcm_fftMag_fband250-650": _Term("energy at 250–650 Hz"),
    "pcm_fftMag_fband1000-4000": _Term("energy at 1–4 kHz"),
    **{f"pcm_fftMag_spectralRollOff{n}.0": _Term(f"{n}% spectral roll-off", "Hz") for n in (25, 50, 75, 90)},
    **{
        f"pcm_fftMag_spectral{name}": _Term(f"spectral {name.lower()}")
        for name in ("Flux", "Centroid", "Entropy", "Variance", "Skewness", "Kurtosis", "Slope", "Harmonicity")
    },
    "pcm_fftMag_psySharpness": _Term("sharpness"),
    "mfcc": _Term("spectral shape (MFCC {})"),
    "pcm_fftMag_mfcc": _Term("spectral shape (MFCC {})"),
    "F0final": _Term("pitch", "Hz"),
    "voicingFinalUnclipped": _Term("voicing probability"),
    "jitterLocal": _Term("jitter"),
    "jitterDDP": _Term("jitter of jitter"),
    "shimmerLocal": _Term("shimmer"),
    "logHNR": _Term("harmonics-to-noise ratio", "dB"),
}
_SEGMENTS = {"meanSegLen": "mean", "maxSegLen": "greatest", "minSegLen": "least", "segLenStddev": "deviation of"}
_COMPARE_STATISTICS = {
    "amean": _Term("mean", "{}"),
    "posamean": _Term("mean of positive values", "{}"),
    "rqmean": _Term("root mean square", "{}"),
    "stddev": _Term("standard deviation", "{}"),
    "range": _Term("full range", "{}"),
    "pctlrange0-1": _Term("range", "{}"),
    "percentile1.0": _Term("1st percentile", "{}"),
    "percentile99.0": _Term("99th percentile", "{}"),
    "quartile1": _Term("lower quartile", "{}"),
    "quartile2": _Term("median", "{}"),
    "quartile3": _Term("upper quartile", "{}"),
    "iqr1-2": _Term("lower quartile to median", "{}"),
    "iqr2-3": _Term("median to upper quartile", "{}"),
    "iqr1-3": _Term("interquartile range", "{}"),
    **{name: _Term(name) for name in ("skewness", "kurtosis", "flatness")},
    **{name: _Term(words) for name, words in _SLOPES.items()},
    **{name: _Term(f"{words} segment length") for name, words in _SEGMENTS.items()},
    **{f"ff0_{name}": _Term(f"{words} length of voiced stretches") for name, words in _SEGMENTS.items()},
    **{f"upleveltime{n}": _Term(f"time above {n}% of its range") for n in (25, 50, 75, 90)},
    **{f"lpc{n}": _Term(f"linear prediction coefficient {n}") for n in range(5)},
    **{f"qregc{n}": _Term(f"quadratic trend, coefficient {n}") for n in (1, 2, 3)},
    "ff0_nnz": _Term("share of time that is voiced"),
    "maxPos": _Term("time of the maximum"),
    "minPos": _Term("time of the minimum"),
    "centroid": _Term("centre of gravity in time"),
    "risetime": _Term("time spent rising"),
    "leftctime": _Term("time spent curving left"),
    "lpgain": _Term("linear prediction gain"),
    "linregc1": _Term("slope of the trend"),
    "linregc2": _Term("offset of the trend"),
    "linregerrQ": _Term("scatter about the trend"),
    "qregerrQ": _Term("scatter about the quadratic trend"),
    "meanPeakDist": _Term("mean time between peaks"),
    "peakDistStddev": _Term("deviation of time between peaks"),
    "peakRangeAbs": _Term("range of peaks"),
    "peakRangeRel": _Term("relative range of peaks"),
    "peakMeanAbs": _Term("mean of peaks"),
    "peakMeanMeanDist": _Term("height of peaks above the mean"),
    "peakMeanRel": _Term("peaks relative to the mean"),
    "minRangeRel": _Term("relative range of troughs"),
}
_FRAME_SUMMARY_NAME = re.compile(
    r"(?P<descriptor>mfcc|mel)(?P<number>\d+)(?P<delta>_delta2?)?_(?P<statistic>mean|deviation)"
)
_FRAME_DESCRIPTORS = {"mfcc": _Term("spectral shape (MFCC {})"), "mel": _Term("level in mel band {}")}
