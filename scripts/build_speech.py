"""python -m scripts.build_speech SOUNDS: rebuilds the recordings of speech that ship in `feature_store/speech`.

SOUNDS is the folder usr/share/asterisk/sounds of Debian's asterisk-core-sounds-{en,fr,it,ru}-g722, version 1.6.1.
"""

import sys
from pathlib import Path

import av
import numpy as np
import soundfile
from scipy.signal import resample_poly

from feature_store.audio import SAMPLE_RATE
from feature_store.noises import STRESS_SPEECH, TRAINING_SPEECH

# The stress test's speaker is none of training's.
_SPEAKERS = {
    TRAINING_SPEECH: ("fr_CA_f_June", "it_IT_m_Carlo", "ru_RU_f_IvrvoiceRU"),
    STRESS_SPEECH: ("en_US_f_Allison",),
}
_SPEEDS = (0.8, 0.9, 1, 1.15, 1.3)
"""Another speed moves the pitch and the formants, so that one speaker stands for several."""
_SECONDS_AT_EACH_SPEED = 6


def read_prompts(folder: Path) -> np.ndarray:
    """Return a speaker's voicemail prompts, one after another."""
    pieces = []
    for path in sorted(folder.glob("vm-*.g722")):
        with av.open(path, format="g722") as container:
            pieces += [frame.to_ndarray()[0] for frame in container.decode(audio=0)]
    return np.concatenate(pieces).astype(float)


def vary_speaker(speech: np.ndarray) -> np.ndarray:
    """Return another stretch of the speech at each speed, all at one level."""
    stretches = []
    for speed, stretch in zip(_SPEEDS, np.array_split(speech, len(_SPEEDS)), strict=True):
        played = resample_poly(stretch, 20, round(20 * speed))[: _SECONDS_AT_EACH_SPEED * SAMPLE_RATE]
        stretches.append(0.08 * played / played.std())
    return np.concatenate(stretches)


if __name__ == "__main__":
    for target, speakers in _SPEAKERS.items():
        samples = np.concatenate([vary_speaker(read_prompts(Path(sys.argv[1], speaker))) for speaker in speakers])
        soundfile.write(target, samples.clip(-1, 1), SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.94)
