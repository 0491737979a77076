"""What repackagers and augmentation scripts do to a recording."""

import av
import numpy as np
from scipy.signal import istft, resample_poly, stft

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
        samples = with_noise(samples, rng.uniform(10, 30), rng)
    if rng.random() < 0.7:
        samples = samples * 10 ** (rng.uniform(-6, 9) / 20)
    return encoded(samples, stem, rng)


def with_noise(samples, snr_db, rng):
    return samples + rng.normal(size=len(samples)) * samples.std() * 10 ** (-snr_db / 20)


def encoded(samples, stem, rng):
    """The path of a new file in one of the formats."""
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


def at_speed(samples, factor):
    """Faster and higher together, as a tape is."""
    return resample_poly(samples, 200, round(200 * factor))


def phase_vocoder(samples, factor, window=1024):
    """Faster at the same pitch, by the method of librosa's `time_stretch`."""
    spectra = np.pad(stft(samples, nperseg=window, noverlap=window * 3 // 4)[2], [(0, 0), (0, 1)])
    part, whole = np.modf(np.arange(0, spectra.shape[1] - 1, factor))
    before, after = spectra[:, whole.astype(int)], spectra[:, whole.astype(int) + 1]
    advance = np.angle(after) - np.angle(before)
    phase = np.angle(spectra[:, :1]) + np.cumsum(advance, axis=1) - advance
    stretched = ((1 - part) * np.abs(before) + part * np.abs(after)) * np.exp(1j * phase)
    return istft(stretched, nperseg=window, noverlap=window * 3 // 4)[1][: round(len(samples) / factor)]


def overlap_add(samples, factor, window=640, search=100):
    """Faster at the same pitch, by joining pieces where their waveforms agree (WSOLA), as `sox tempo` does."""
    hop, length = window // 2, round(len(samples) / factor)
    source, result = np.pad(samples, (hop + search, 3 * window)), np.zeros(length + 2 * window)
    taken = search - hop
    for position in range(0, length + hop, hop):
        start = round(position * factor)
        agreement = np.correlate(source[start : start + window + 2 * search], source[taken + hop + np.arange(window)])
        taken = start + agreement.argmax()
        result[position : position + window] += np.hanning(window) * source[taken : taken + window]
    return result[hop : hop + length]


def at_pitch(samples, semitones, stretch=phase_vocoder):
    """Higher at the same tempo."""
    factor = round(200 * 2 ** (semitones / 12)) / 200
    return at_speed(stretch(samples, 1 / factor), factor)


def _sign(rng):
    return rng.choice([-1, 1])


AUGMENTATIONS = {
    "speed": lambda samples, rng: at_speed(samples, 1 + _sign(rng) * rng.uniform(0.03, 0.2)),
    "tempo by overlap-add": lambda samples, rng: overlap_add(samples, 1 + _sign(rng) * rng.uniform(0.03, 0.2)),
    "tempo by phase vocoder": lambda samples, rng: phase_vocoder(samples, 1 + _sign(rng) * rng.uniform(0.03, 0.2)),
    "pitch by overlap-add": lambda samples, rng: at_pitch(samples, _sign(rng) * rng.uniform(0.5, 4), overlap_add),
    "pitch by phase vocoder": lambda samples, rng: at_pitch(samples, _sign(rng) * rng.uniform(0.5, 4)),
}


def augmented_copy(samples, kind, stem, rng):
    """Also shifted by up to a tenth, fitted to the original's length, given noise and another gain, and re-encoded."""
    copy = fitted(AUGMENTATIONS[kind](samples, rng), len(samples), int(rng.uniform(-0.1, 0.1) * len(samples)))
    return encoded(with_noise(copy, rng.uniform(15, 35), rng) * 10 ** (rng.uniform(-12, 3) / 20), stem, rng)


def fitted(samples, length, delay=0):
    """Delayed by so many samples, or brought forward, and then padded or cropped to a length."""
    return np.pad(samples[max(-delay, 0) :], (max(delay, 0), length))[:length]
