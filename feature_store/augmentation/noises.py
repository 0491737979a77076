"""Generated background sounds. Each function gives so many samples, at any level."""

from collections.abc import Callable

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

Noise = Callable[[int, int, np.random.Generator], np.ndarray]
"""Takes a length, a sample rate and a generator."""

_LOWEST_FORMANTS = (280, 850, 2300, 3300, 4400, 5600)
_HIGHEST_FORMANTS = (850, 2400, 3100, 4200, 5400, 7200)


def coloured(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """From hiss to rumble, and steady or swelling."""
    hertz = rfftfreq(length, 1 / rate)
    slope = (50 + hertz) ** -rng.uniform(-0.2, 1)
    noise = irfft(rfft(rng.standard_normal(length)) * slope * ripples(hertz, 3, rng), length)
    return noise * 10 ** (rng.choice([0, 0, 3, 8]) * _wander(length, rate / rng.uniform(1, 8), rng) / 20)


def hum(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """A motor or the mains, over some noise."""
    turns = rng.uniform(45, 200) * np.arange(length) / rate
    tones = sum(rng.rayleigh() / number * np.sin(2 * np.pi * number * turns) for number in range(1, 10))
    return tones + rng.uniform(0.1, 1) * _unit(coloured(length, rate, rng))


def rain(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Drops that ring for a moment, over the hiss of many more."""
    noise, moment = 0.3 * rng.standard_normal(length), np.arange(rate // 100) / rate
    for start in rng.integers(length, size=300 * length // rate):
        drop = np.sin(2 * np.pi * rng.uniform(800, 6000) * moment) * np.exp(-moment / rng.uniform(0.0005, 0.003))
        noise[start : start + len(drop)] += rng.lognormal(0.5, 0.7) * drop[: length - start]
    return noise


def talker(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """An adult's syllables, without words."""
    pitch, brightness = np.exp(rng.uniform(np.log(85), np.log(330))), rng.uniform(0, 1.8)
    sounds: list[np.ndarray] = []
    while sum(map(len, sounds)) < length:
        if rng.random() < 0.4:
            sounds.append(rng.uniform(0.1, 0.7) * _fricative(_samples(rng.uniform(0.03, 0.12), rate), rate, rng))
        sounds.append(rng.lognormal(0, 0.4) * _vowel(_samples(rng.uniform(0.08, 0.3), rate), rate, pitch, brightness, rng))
        sounds.append(np.zeros(int(rng.exponential(0.3 if rng.random() < 0.12 else 0.015) * rate)))
    # Without this roughness, a model tells these syllables from real ones by how smoothly they rise and fall.
    speech = np.concatenate(sounds)[:length] * 10 ** (4 * _wander(length, rate / 50, rng) / 20)
    speech += _unit(coloured(length, rate, rng)) * 10 ** (rng.uniform(-60, -25) / 20)
    return irfft(rfft(speech) * ripples(rfftfreq(length, 1 / rate), 4, rng), length)


def voices(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """One talker more often than several."""
    return np.sum([talker(length, rate, rng) for _ in range(rng.choice([1, 1, 1, 2, 4]))], axis=0)


def ripples(hertz: np.ndarray, deviation_db: float, rng: np.random.Generator, knots: int = 10) -> np.ndarray:
    """Gives a random frequency response, with its knots evenly spaced on the mel scale."""
    mels = np.log1p(hertz / 700) / np.log1p(8000 / 700)
    return 10 ** (np.interp(mels, np.linspace(0, 1, knots), rng.normal(0, deviation_db, knots)) / 20)


def _vowel(length: int, rate: int, pitch: float, brightness: float, rng: np.random.Generator) -> np.ndarray:
    """Glottal pulses at a gliding pitch, through resonances that change a dozen times a second."""
    glide = np.linspace(0, 1, length)
    turns = np.cumsum(pitch * np.exp(np.interp(glide, [0, 0.5, 1], rng.normal(0, 0.13, 3)))) / rate
    spectrum = rfft(turns % 1 - 0.5 + rng.normal(0, 0.005, length))
    hertz = rfftfreq(length, 1 / rate)
    vowel, sounds = np.zeros(length), 2 + length * 12 // rate
    for number in range(sounds):
        formants = rng.uniform(_LOWEST_FORMANTS, _HIGHEST_FORMANTS)[:, None]
        resonances = (formants**2 / (formants**2 - hertz**2 + 1j * hertz * (50 + formants / 25))).prod(axis=0)
        response = resonances * (1 + hertz / 1000) ** brightness * ripples(hertz, 7, rng, 20)
        vowel += (
            _unit(irfft(spectrum * response, length)) * (1 - np.abs(glide * (sounds - 1) - number)).clip(0) ** 2
        )
    return vowel * np.hanning(length) ** 0.4


def _fricative(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    band = np.exp(-(((rfftfreq(length, 1 / rate) - rng.uniform(2500, 7000)) / 2000) ** 2))
    return _unit(irfft(rfft(rng.standard_normal(length)) * band, length)) * np.hanning(length)


def _samples(seconds: float, rate: int) -> int:
    return next_fast_len(int(seconds * rate), real=True)


def _wander(length: int, step: float, rng: np.random.Generator) -> np.ndarray:
    knots = rng.standard_normal(int(length / step) + 2)
    return np.interp(np.arange(length) / step, np.arange(len(knots)), knots)


def _unit(samples: np.ndarray) -> np.ndarray:
    return samples / samples.std()
