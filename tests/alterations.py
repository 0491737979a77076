"""What repackagers do to a recording."""

import av
import numpy as np
from scipy.signal import resample_poly

from feature_store.audio import SAMPLE_RATE, decode

FORMATS = [
    (".mp3", "libmp3lame", 22050, 32_000),
    (".m4a", "aac", 16000, 24_000),
    (".ogg", "libopus", 48000, 16_000),
    (".wav", "pcm_s16le", 44100, None),
    (".wav", "pcm_mulaw", 8000, None),
]


def altered_copy(source, stem, rng):
    """Re-encoded and resampled always; trimmed, made louder and given noise each more often than not."""
    samples = decode(source)
    if rng.random() < 0.7:
        start, end = (rng.uniform(0, 0.25, 2) * len(samples)).astype(int)
        samples = samples[start : len(samples) - end]
    if rng.random() < 0.7:
        samples = samples + rng.normal(size=len(samples)) * samples.std() * 10 ** (-rng.uniform(10, 30) / 20)
    if rng.random() < 0.7:
        samples = samples * 10 ** (rng.uniform(-6, 9) / 20)
    suffix, codec, rate, bit_rate = FORMATS[rng.integers(len(FORMATS))]
    samples = resample_poly(samples, rate, SAMPLE_RATE).clip(-1, 1).astype(np.float32)
    with av.open(f"{stem}{suffix}", "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        if bit_rate:
            stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return stem.with_name(stem.name + suffix)
