"""Audio effects: what a room, a microphone and a line do to a sound. Each keeps the clip's length."""

from typing import Any

import av
import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from feature_store.augmentation import noises
from feature_store.spectra import apply_filter

_MAX_NOISE_SECONDS = 30


# The effects of a room, a microphone and a line. Each keeps the clip's length.


def add_noise(
    samples: np.ndarray, rate: int, noise: noises.Noise, snr_db: float, rng: np.random.Generator
) -> np.ndarray:
    """Add noise to a clip. `snr_db` is the ratio of the whole clip's power to the whole noise's."""
    length = next_fast_len(min(len(samples), _MAX_NOISE_SECONDS * rate), real=True)
    sound = np.resize(noise(length, rate, rng), len(samples))
    return samples + sound * samples.std() / max(sound.std(), 1e-9) * 10 ** (-snr_db / 20)


def add_reverberation(
    samples: np.ndarray, rate: int, seconds: float, direct_db: float, rng: np.random.Generator
) -> np.ndarray:
    """Put a clip in a room whose echoes die away by 60 dB in `seconds`. The direct sound is `direct_db` above them."""
    times = np.arange(int(seconds * rate)) / rate
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / seconds) * (times > 0.003)
    response[0] = np.linalg.norm(response) * 10 ** (direct_db / 20)
    response = response / np.linalg.norm(response)

    size = next_fast_len(len(samples) + len(response), real=True)
    return irfft(rfft(samples, size) * rfft(response, size), size)[: len(samples)]


def limit_band(samples: np.ndarray, rate: int, low: float, high: float) -> np.ndarray:
    """Keep the band from `low` to `high` hertz. The upper edge is as steep as a resampler's."""

    def gain(hertz: np.ndarray) -> np.ndarray:
        low_pass = np.interp(hertz, [0.9 * high, 1.05 * high], [1, 0])
        return low_pass / np.hypot(1, (low / (hertz + 1)) ** 2)

    return apply_filter(samples, rate, gain)


def apply_codec(codec: Codec, samples: np.ndarray, rate: int) -> np.ndarray:
    """Encode a clip and decode it again, at a level that suits the codec."""
    encoder: Any = av.CodecContext.create(codec.name, "w")
    encoder.sample_rate = codec.rate
    encoder.layout = "mono"
    encoder.bit_rate = codec.bit_rate
    encoder.format = encoder.codec.audio_formats[0]

    gain = 0.7 / np.abs(samples).max()
    padded = np.pad(gain * samples, (0, rate // 5)).astype(np.float32)  # a codec delays its output
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = rate
    packets = [*encoder.encode(frame), *encoder.encode(None)]

    decoder: Any = av.CodecContext.create("mp3" if codec.name == "libmp3lame" else codec.name, "r")
    decoder.sample_rate = codec.rate
    decoder.layout = "mono"
    decoder.extradata = encoder.extradata

    resampler = av.AudioResampler("flt", "mono", rate)
    pieces = []
    for packet in packets:
        for decoded in decoder.decode(packet):
            pieces += [piece.to_ndarray()[0] for piece in resampler.resample(decoded)]
    return np.concatenate(pieces)[: len(samples)] / gain
