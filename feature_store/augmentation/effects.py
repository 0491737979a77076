"""What a room, a microphone and a line do to a sound. Each keeps the clip's length."""

from collections.abc import Callable
from typing import Any, NamedTuple

import av
import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq
from scipy.ndimage import gaussian_filter1d

from feature_store.augmentation.noises import Noise
from feature_store.spectra import power_spectra

_LONGEST_NOISE_SECONDS = 30
_SMOOTHING_HERTZ, _MOST_BOOST_DB = 300, 30
_DECODERS = {"libmp3lame": "mp3"}


class Codec(NamedTuple):
    name: str
    rate: int
    bit_rate: int


def add_noise(samples: np.ndarray, rate: int, noise: Noise, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    """The ratio is of the whole clip's power to the whole noise's."""
    length = next_fast_len(min(len(samples), _LONGEST_NOISE_SECONDS * rate), real=True)
    sound = np.resize(noise(length, rate, rng), len(samples))
    return samples + sound * samples.std() / max(sound.std(), 1e-9) * 10 ** (-snr_db / 20)


def add_reverberation(
    samples: np.ndarray, rate: int, seconds: float, direct_db: float, rng: np.random.Generator
) -> np.ndarray:
    """The echoes die away by 60 dB in so many seconds, and the direct sound is `direct_db` above them."""
    times = np.arange(int(seconds * rate)) / rate
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / seconds) * (times > 0.003)
    response[0] = np.linalg.norm(response) * 10 ** (direct_db / 20)
    size = next_fast_len(len(samples) + len(response), real=True)
    return irfft(rfft(samples, size) * rfft(response / np.linalg.norm(response), size), size)[: len(samples)]


def apply_filter(samples: np.ndarray, rate: int, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`gain` takes frequencies in hertz."""
    size = next_fast_len(len(samples) + rate // 20, real=True)
    return irfft(rfft(samples, size) * gain(rfftfreq(size, 1 / rate)), size)[: len(samples)]


def equalise(samples: np.ndarray, rate: int) -> np.ndarray:
    """Gives every clip the same long-term spectrum, which undoes most of a microphone's response.

    The spectrum is smoothed over several hundred hertz, so the harmonics keep their shape. It falls by 6 dB an octave.
    """
    power, hertz = power_spectra(samples, rate, rate // 100)
    spectrum = gaussian_filter1d(power.mean(axis=0), _SMOOTHING_HERTZ / hertz[1])
    spectrum = spectrum / spectrum.max() + 10 ** (-_MOST_BOOST_DB / 10)
    gain = 1 / np.sqrt(spectrum * (1 + (hertz / 1000) ** 2))
    flattened = apply_filter(samples, rate, lambda frequencies: np.interp(frequencies, hertz, gain))
    return (flattened * samples.std() / flattened.std()).astype(samples.dtype)


def limit_band(samples: np.ndarray, rate: int, low: float, high: float) -> np.ndarray:
    """The upper edge is as steep as a resampler's."""
    return apply_filter(
        samples,
        rate,
        lambda hertz: np.interp(hertz, [0.9 * high, 1.05 * high], [1, 0]) / np.hypot(1, (low / (hertz + 1)) ** 2),
    )


def apply_codec(codec: Codec, samples: np.ndarray, rate: int) -> np.ndarray:
    """Encodes and decodes at a level that suits the codec."""
    encoder: Any = av.CodecContext.create(codec.name, "w")
    decoder: Any = av.CodecContext.create(_DECODERS.get(codec.name, codec.name), "r")
    encoder.sample_rate, encoder.layout, encoder.bit_rate = codec.rate, "mono", codec.bit_rate
    encoder.format = encoder.codec.audio_formats[0]
    decoder.sample_rate, decoder.layout = codec.rate, "mono"
    gain = 0.7 / np.abs(samples).max()
    padded = np.pad(gain * samples, (0, rate // 5)).astype(np.float32)  # a codec delays its output
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = rate
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    decoder.extradata = encoder.extradata
    back = av.AudioResampler("flt", "mono", rate)
    pieces = [piece for packet in packets for decoded in decoder.decode(packet) for piece in back.resample(decoded)]
    return np.concatenate([piece.to_ndarray()[0] for piece in pieces])[: len(samples)] / gain
