"""The acoustic family of a feature, from its name."""

import re

OTHER = "other"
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
FAMILIES = ("pitch", "loudness", "voice quality", "spectrum", "rhythm", OTHER)
_FEATURE_SET = re.compile(r"(\w+)\.(?=[A-Za-z])")


def split_feature_set(name: str) -> tuple[str, str]:
    """Gives the name that a combined set put in front of a feature's, or an empty one, and the feature's own."""
    found = _FEATURE_SET.match(name)
    return (found[1], name[found.end() :]) if found else ("", name)


def family_of(name: str) -> str:
    own = split_feature_set(name)[1].lower()
    return next((family for family, pattern in _PATTERNS.items() if re.match(pattern, own)), OTHER)
