"""Generated background sounds. Each returns the number of samples that it is asked for, at any level."""

from collections.abc import Callable

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

Noise = Callable[[int, int, np.random.Generator], np.ndarray]
"""A source of noise. It takes a length, a sample rate and a generator, and returns that many samples."""

_MIN_FORMANTS = (280, 850, 2300, 3300, 4400, 5600)
_MAX_FORMANTS = (850, 2400, 3100, 4200, 5400, 7200)


def coloured(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return noise that lies between hiss and rumble, and is steady, swelling or crackling."""
    hertz = rfftfreq(length, 1 / rate)
    slope = (50 + hertz) ** -rng.uniform(-0.2, 0.7)
    noise = irfft(rfft(rng.standard_normal(length)) * slope * random_response(hertz, 3, rng), length)

    depth_db = rng.choice([0, 2, 4, 8])
    envelope = _random_curve(length, rate / 300 ** rng.random(), rng)
    return noise * 10 ** (depth_db * envelope / 20)


def hum(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return the hum of a motor or the mains, over some noise."""
    cycles = rng.uniform(45, 200) * np.arange(length) / rate
    tones = sum(rng.rayleigh() / harmonic * np.sin(2 * np.pi * harmonic * cycles) for harmonic in range(1, 10))
    return tones + rng.uniform(0.1, 1) * _unit_variance(coloured(length, rate, rng))


def rain(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return drops that ring for a moment, over the hiss of many more."""
    noise = 0.3 * rng.standard_normal(length)
    times = np.arange(rate // 100) / rate
    for start in rng.integers(length, size=300 * length // rate):
        drop = np.sin(2 * np.pi * rng.uniform(800, 6000) * times) * np.exp(-times / rng.uniform(0.0005, 0.003))
        noise[start : start + len(drop)] += rng.lognormal(0.5, 0.7) * drop[: length - start]
    return noise


def talker(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return an adult's syllables, without words."""
    pitch = np.exp(rng.uniform(np.log(85), np.log(330)))
    brightness = rng.uniform(0, 1.8)

    sounds: list[np.ndarray] = []
    while sum(map(len, sounds)) < length:
        if rng.random() < 0.4:
            gain = rng.uniform(0.1, 0.7)
            sounds.append(gain * _fricative(_fft_length(rng.uniform(0.03, 0.12), rate), rate, rng))
        gain = rng.lognormal(0, 0.4)
        sounds.append(gain * _vowel(_fft_length(rng.uniform(0.08, 0.3), rate), rate, pitch, brightness, rng))
        mean_pause = 0.3 if rng.random() < 0.12 else 0.015
        sounds.append(np.zeros(int(rng.exponential(mean_pause) * rate)))

    # Without this roughness, a model tells these syllables from real ones by how smoothly they rise and fall.
    speech = np.concatenate(sounds)[:length] * 10 ** (4 * _random_curve(length, rate / 50, rng) / 20)
    speech += _unit_variance(coloured(length, rate, rng)) * 10 ** (rng.uniform(-60, -25) / 20)
    return irfft(rfft(speech) * random_response(rfftfreq(length, 1 / rate), 4, rng), length)


def voices(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return one talker or, less often, several at once."""
    n_talkers = rng.choice([1, 1, 1, 2, 4])
    return np.sum([talker(length, rate, rng) for _ in range(n_talkers)], axis=0)


def random_response(hertz: np.ndarray, deviation_db: float, rng: np.random.Generator, knots: int = 10) -> np.ndarray:
    """Return a random frequency response, with its knots evenly spaced on the mel scale."""
    mels = np.log1p(hertz / 700) / np.log1p(8000 / 700)
    return 10 ** (np.interp(mels, np.linspace(0, 1, knots), rng.normal(0, deviation_db, knots)) / 20)


def _vowel(length: int, rate: int, pitch: float, brightness: float, rng: np.random.Generator) -> np.ndarray:
    """Return glottal pulses at a gliding pitch, through resonances that change a dozen times a second."""
    progress = np.linspace(0, 1, length)
    cycles = np.cumsum(pitch * np.exp(np.interp(progress, [0, 0.5, 1], rng.normal(0, 0.13, 3)))) / rate
    spectrum = rfft(cycles % 1 - 0.5 + rng.normal(0, 0.005, length))
    hertz = rfftfreq(length, 1 / rate)

    vowel = np.zeros(length)
    n_timbres = 2 + length * 12 // rate
    for number in range(n_timbres):
        formants = rng.uniform(_MIN_FORMANTS, _MAX_FORMANTS)[:, None]
        resonances = (formants**2 / (formants**2 - hertz**2 + 1j * hertz * (50 + formants / 25))).prod(axis=0)
        response = resonances * (1 + hertz / 1000) ** brightness * random_response(hertz, 7, rng, 20)
        crossfade = (1 - np.abs(progress * (n_timbres - 1) - number)).clip(0) ** 2
        vowel += _unit_variance(irfft(spectrum * response, length)) * crossfade
    return vowel * np.hanning(length) ** 0.4


def _fricative(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    band = np.exp(-(((rfftfreq(length, 1 / rate) - rng.uniform(2500, 7000)) / 2000) ** 2))
    return _unit_variance(irfft(rfft(rng.standard_normal(length)) * band, length)) * np.hanning(length)


def _fft_length(seconds: float, rate: int) -> int:
    """Return a number of samples that lasts about this long, and is quick to transform."""
    return next_fast_len(int(seconds * rate), real=True)


def _random_curve(length: int, step: float, rng: np.random.Generator) -> np.ndarray:
    """Return straight lines between standard normal values that are `step` samples apart."""
    knots = rng.standard_normal(int(length / step) + 2)
    return np.interp(np.arange(length) / step, np.arange(len(knots)), knots)


def _unit_variance(samples: np.ndarray) -> np.ndarray:
    return samples / samples.std()
