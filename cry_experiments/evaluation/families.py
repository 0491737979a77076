"""The acoustic family of a feature, from its name."""

import re

OTHER = "other"
# The first that matches decides. Each is anchored, because a statistic's name may hold any of these words.
_PATTERNS = {
    "voice quality": r"jitter|shimmer|loghnr|hnr|harmonicity|voicingfinal|logrelf0",
    "pitch": r"f0|pitch|hyperphonation",
    "energy": r"audspec(rasta)?_lengthl1norm|pcm_(rms|log)?energy|pcm_zcr|loudness|equivalentsoundlevel|intensity",
    "cepstrum": r"(pcm_fftmag_)?mfcc",
    "spectrum": r"audspec|pcm_fftmag|spectral|alpharatio|hammarberg|slope|f[123](freq|band|ampl)|formant|mel\d",
}
FAMILIES = ("pitch", "energy", "spectrum", "cepstrum", "voice quality", OTHER)


def family_of(name: str) -> str:
    own = re.sub(r"^\w+\.(?=[a-z])", "", name.lower())  # combined sets put their own name in front
    return next((family for family, pattern in _PATTERNS.items() if re.match(pattern, own)), OTHER)
