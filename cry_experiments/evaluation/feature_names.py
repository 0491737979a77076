"""The acoustic family of a feature, from its name."""

import re

OTHER_FEATURE_GROUP = "other"
# The first that matches decides. Each is anchored, because a statistic's name may hold any of these words.
_PATTERNS = {
    "rhythm": r"loudnesspeaks|(mean|stddev)?(un)?voicedsegment|f0final_sma_ff0|(cry|pause)_length|cries_per"
    r"|(voiced|crying)_share",
    "voice quality": r"jitter|shimmer|loghnr|hnr|harmonicity|voicingfinal|logrelf0",
    "pitch": r"f0|pitch|hyperphonation",
    "loudness": r"audspec(rasta)?_lengthl1norm|pcm_(rms|log)?energy|loudness|equivalentsoundlevel|intensity|mfcc0(_|$)",
    "spectrum": r"audspec|pcm_fftmag|pcm_zcr|mfcc|spectral|alpharatio|hammarberg|slope|f[123](freq|band|ampl)|formant"
    r"|mel\d",
}
FEATURE_GROUPS = ("pitch", "loudness", "voice quality", "spectrum", "rhythm", OTHER_FEATURE_GROUP)
_FEATURE_SET = re.compile(r"(\w+)\.(?=[A-Za-z])")


def split_feature_set(name: str) -> tuple[str, str]:
    """Gives the name that a combined set put in front of a feature's, or an empty one, and the feature's own."""
    found = _FEATURE_SET.match(name)
    return (found[1], name[found.end() :]) if found else ("", name)


def feature_group_of(name: str) -> str:
    own = split_feature_set(name)[1].lower()
    return next((family for family, pattern in _PATTERNS.items() if re.match(pattern, own)), OTHER_FEATURE_GROUP)


_NUMBERS = (1, 2, 3)
_VOICING = {"": "", "V": " when voiced", "UV": " when unvoiced"}
# Each descriptor has its words and its unit.
_EGEMAPS_DESCRIPTORS = {
    "F0semitoneFrom27.5Hz": ("pitch", "semitones"),
    "loudness": ("loudness", ""),
    "jitterLocal": ("jitter", ""),
    "shimmerLocaldB": ("shimmer", "dB"),
    "HNRdBACF": ("harmonics-to-noise ratio", "dB"),
    "logRelF0-H1-H2": ("harmonic difference H1–H2", "dB"),
    "logRelF0-H1-A3": ("harmonic difference H1–A3", "dB"),
    **{f"F{n}frequency": (f"formant {n} frequency", "Hz") for n in _NUMBERS},
    **{f"F{n}bandwidth": (f"formant {n} bandwidth", "Hz") for n in _NUMBERS},
    **{f"F{n}amplitudeLogRelF0": (f"formant {n} level relative to F0", "dB") for n in _NUMBERS},
    **{
        template.format(mark): (words + voicing, unit)
        for mark, voicing in _VOICING.items()
        for template, (words, unit) in {
            "alphaRatio{}": ("alpha ratio", "dB"),
            "hammarbergIndex{}": ("Hammarberg index", "dB"),
            "slope{}0-500": ("spectral slope at 0–500 Hz", ""),
            "slope{}500-1500": ("spectral slope at 500–1500 Hz", ""),
            "spectralFlux{}": ("spectral flux", ""),
            **{f"mfcc{n}{{}}": (f"spectral shape (MFCC {n})", "") for n in (1, 2, 3, 4)},
        }.items()
    },
}
# Each statistic has its words and its unit, in which {} stands for the descriptor's.
_SLOPES = {
    "meanRisingSlope": ("mean rising slope", "{}/s"),
    "stddevRisingSlope": ("deviation of rising slopes", "{}/s"),
    "meanFallingSlope": ("mean falling slope", "{}/s"),
    "stddevFallingSlope": ("deviation of falling slopes", "{}/s"),
}
_EGEMAPS_STATISTICS = {
    "amean": ("mean", "{}"),
    "stddevNorm": ("coefficient of variation", ""),
    "percentile20.0": ("20th percentile", "{}"),
    "percentile50.0": ("median", "{}"),
    "percentile80.0": ("80th percentile", "{}"),
    "pctlrange0-2": ("range, 20th to 80th percentile", "{}"),
    **_SLOPES,
}
_PROSODY_DESCRIPTORS = {
    "pitch_{}_hz": ("pitch", "Hz"),
    "pitch_change_{}_semitones_per_s": ("pitch change", "semitones/s"),
    "harmonicity_{}_db": ("harmonics-to-noise ratio", "dB"),
    "intensity_{}_db": ("intensity", "dB"),
    **{f"formant{n}_{{}}_hz": (f"formant {n} frequency", "Hz") for n in _NUMBERS},
    "cry_length_{}_s": ("cry length", "s"),
    "pause_length_{}_s": ("pause length", "s"),
}
_PROSODY_STATISTICS = {
    "mean": ("mean", "{}"),
    "deviation": ("standard deviation", "{}"),
    "low": ("5th percentile", "{}"),
    "median": ("median", "{}"),
    "high": ("95th percentile", "{}"),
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

_COMPARE = re.compile(r"(?P<descriptor>.+)_sma(?P<change>_de)?(\[(?P<number>\d+)\])?_(?P<statistic>.+)")
_COMPARE_DESCRIPTORS = {
    "audspec_lengthL1norm": ("loudness", ""),
    "audspecRasta_lengthL1norm": ("loudness modulation", ""),
    "pcm_RMSenergy": ("RMS energy", ""),
    "pcm_zcr": ("zero-crossing rate", ""),
    "audSpec_Rfilt": ("modulation in auditory band {}", ""),
    "pcm_fftMag_fband250-650": ("energy at 250–650 Hz", ""),
    "pcm_fftMag_fband1000-4000": ("energy at 1–4 kHz", ""),
    **{f"pcm_fftMag_spectralRollOff{n}.0": (f"{n}% spectral roll-off", "Hz") for n in (25, 50, 75, 90)},
    **{
        f"pcm_fftMag_spectral{name}": (f"spectral {name.lower()}", "")
        for name in ("Flux", "Centroid", "Entropy", "Variance", "Skewness", "Kurtosis", "Slope", "Harmonicity")
    },
    "pcm_fftMag_psySharpness": ("sharpness", ""),
    "mfcc": ("spectral shape (MFCC {})", ""),
    "pcm_fftMag_mfcc": ("spectral shape (MFCC {})", ""),
    "F0final": ("pitch", "Hz"),
    "voicingFinalUnclipped": ("voicing probability", ""),
    "jitterLocal": ("jitter", ""),
    "jitterDDP": ("jitter of jitter", ""),
    "shimmerLocal": ("shimmer", ""),
    "logHNR": ("harmonics-to-noise ratio", "dB"),
}
_SEGMENTS = {"meanSegLen": "mean", "maxSegLen": "greatest", "minSegLen": "least", "segLenStddev": "deviation of"}
_COMPARE_STATISTICS = {
    "amean": ("mean", "{}"),
    "posamean": ("mean of positive values", "{}"),
    "rqmean": ("root mean square", "{}"),
    "stddev": ("standard deviation", "{}"),
    "range": ("full range", "{}"),
    "pctlrange0-1": ("range", "{}"),
    "percentile1.0": ("1st percentile", "{}"),
    "percentile99.0": ("99th percentile", "{}"),
    "quartile1": ("lower quartile", "{}"),
    "quartile2": ("median", "{}"),
    "quartile3": ("upper quartile", "{}"),
    "iqr1-2": ("lower quartile to median", "{}"),
    "iqr2-3": ("median to upper quartile", "{}"),
    "iqr1-3": ("interquartile range", "{}"),
    **{
        name: (words, "")
        for name, words in {
            **{name: name for name in ("skewness", "kurtosis", "flatness")},
            **{name: words for name, (words, _) in _SLOPES.items()},
            **{name: f"{words} segment length" for name, words in _SEGMENTS.items()},
            **{f"ff0_{name}": f"{words} length of voiced stretches" for name, words in _SEGMENTS.items()},
            **{f"upleveltime{n}": f"time above {n}% of its range" for n in (25, 50, 75, 90)},
            **{f"lpc{n}": f"linear prediction coefficient {n}" for n in range(5)},
            **{f"qregc{n}": f"quadratic trend, coefficient {n}" for n in _NUMBERS},
            "ff0_nnz": "share of time that is voiced",
            "maxPos": "time of the maximum",
            "minPos": "time of the minimum",
            "centroid": "centre of gravity in time",
            "risetime": "time spent rising",
            "leftctime": "time spent curving left",
            "lpgain": "linear prediction gain",
            "linregc1": "slope of the trend",
            "linregc2": "offset of the trend",
            "linregerrQ": "scatter about the trend",
            "qregerrQ": "scatter about the quadratic trend",
            "meanPeakDist": "mean time between peaks",
            "peakDistStddev": "deviation of time between peaks",
            "peakRangeAbs": "range of peaks",
            "peakRangeRel": "relative range of peaks",
            "peakMeanAbs": "mean of peaks",
            "peakMeanMeanDist": "height of peaks above the mean",
            "peakMeanRel": "peaks relative to the mean",
            "minRangeRel": "relative range of troughs",
        }.items()
    },
}

_FRAMES = re.compile(r"(?P<descriptor>mfcc|mel)(?P<number>\d+)(?P<change>_delta2?)?_(?P<statistic>mean|deviation)")
_FRAME_DESCRIPTORS = {"mfcc": ("spectral shape (MFCC {})", ""), "mel": ("level in mel band {}", "")}
_CHANGES = {None: "", "_de": "change in ", "_delta": "change in ", "_delta2": "acceleration of "}


def _in_words(descriptor: tuple[str, str], statistic: tuple[str, str]) -> str:
    unit = descriptor[1] and statistic[1].format(descriptor[1])
    return f"{descriptor[0]}: {statistic[0]}" + (unit and f" ({unit})")


_EGEMAPS_AND_PROSODY = {
    **_WHOLE_NAMES,
    **{
        f"{descriptor}_{smoothing}_{statistic}": _in_words(measured, summary)
        for descriptor, measured in _EGEMAPS_DESCRIPTORS.items()
        for smoothing in ("sma3", "sma3nz")
        for statistic, summary in _EGEMAPS_STATISTICS.items()
    },
    **{
        descriptor.format(statistic): _in_words(measured, summary)
        for descriptor, measured in _PROSODY_DESCRIPTORS.items()
        for statistic, summary in _PROSODY_STATISTICS.items()
    },
}


def is_egemaps_or_prosody(name: str) -> bool:
    return split_feature_set(name)[1] in _EGEMAPS_AND_PROSODY


def readable_name(name: str) -> str:
    """Gives a feature's name in words, followed by its set's if sets were combined. An unknown name stays as it is."""
    feature_set, own = split_feature_set(name)
    words = _EGEMAPS_AND_PROSODY.get(own) or _composed(own)
    return words + (feature_set and f" [{feature_set}]") if words else name


def _composed(name: str) -> str | None:
    for pattern, descriptors, statistics in (
        (_COMPARE, _COMPARE_DESCRIPTORS, _COMPARE_STATISTICS),
        (_FRAMES, _FRAME_DESCRIPTORS, _PROSODY_STATISTICS),
    ):
        found = pattern.fullmatch(name)
        if found and found["descriptor"] in descriptors and found["statistic"] in statistics:
            words, unit = descriptors[found["descriptor"]]
            measured = _CHANGES[found["change"]] + words.format(found["number"]), "" if found["change"] else unit
            return _in_words(measured, statistics[found["statistic"]])
    return None
