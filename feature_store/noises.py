"""Background sounds, generated or recorded. Each returns the number of samples that it is asked for, at any level."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from feature_store.audio import decode
from feature_store.errors import InputError, UnusableAudioError
from feature_store.spectra import apply_filter

Noise = Callable[[int, int, np.random.Generator], np.ndarray]
"""A source of noise. It takes a length, a sample rate and a generator, and returns that many samples."""

TRAINING_SPEECH = Path(__file__).with_name("speech") / "training.opus"
STRESS_SPEECH = Path(__file__).with_name("speech") / "stress.opus"


@dataclass(frozen=True)
class RecordedNoise:
    """The user's recordings of noise, as a `Noise`: each call returns a random excerpt of one of them.

    Attributes:
        digests: The digests of their audio, in sorted order. The paths are in the same order.
    """

    paths: tuple[Path, ...] = ()
    digests: tuple[str, ...] = ()

    def __call__(self, length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
        number = rng.integers(len(self.paths))
        return _random_excerpt(self.paths[number], length, rate, rng, self.digests[number])


def training_speech(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return one of the recorded speakers, as another microphone would give them."""
    speech = _random_excerpt(TRAINING_SPEECH, length, rate, rng)
    return apply_filter(speech, rate, partial(random_response, deviation_db=4, rng=rng))


def stress_speech(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return a recorded speaker whom training never hears."""
    return _random_excerpt(STRESS_SPEECH, length, rate, rng)


def coloured(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return noise that lies between hiss and rumble, and is steady, swelling or crackling."""

    def gain(hertz: np.ndarray) -> np.ndarray:
        return (50 + hertz) ** -rng.uniform(-0.2, 0.7) * random_response(hertz, 3, rng)

    noise = apply_filter(rng.standard_normal(length, np.float32), rate, gain)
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


def random_response(hertz: np.ndarray, deviation_db: float, rng: np.random.Generator) -> np.ndarray:
    """Return a random frequency response, with its knots evenly spaced on the mel scale."""
    mels = np.log1p(hertz / 700) / np.log1p(8000 / 700)
    knots_db = rng.normal(0, deviation_db, 10)
    return 10 ** (np.interp(mels, np.linspace(0, 1, len(knots_db)), knots_db) / 20)


def _random_excerpt(path: Path, length: int, rate: int, rng: np.random.Generator, digest: str = "") -> np.ndarray:
    """Return an excerpt that has some sound in its first half. A short recording is repeated."""
    sound, audible_positions = _decode_noise(path, digest, rate)
    start = rng.choice(audible_positions) - rng.integers(length // 2)
    return sound.take(start + np.arange(length), mode="wrap")


@lru_cache(maxsize=16)
def _decode_noise(path: Path, digest: str, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples, and positions in them that are no pause. The digest keeps a changed file out of the cache."""
    try:
        sound = decode(path, rate)
    except UnusableAudioError as error:  # it would pass for a fault of the clip, whose augmentation would be left out
        raise InputError(f"{socket.gethostname()} can't read the noise {path} ({error}).") from None

    frame_length = rate // 20
    frames = sound[: len(sound) // frame_length * frame_length].reshape(-1, frame_length)
    levels = frames.std(axis=1)
    return sound, frame_length * np.flatnonzero(levels >= levels.max() / 30)


def _random_curve(length: int, step: float, rng: np.random.Generator) -> np.ndarray:
    """Return straight lines between standard normal values that are `step` samples apart."""
    knots = rng.standard_normal(int(length / step) + 2)
    return np.interp(np.arange(length) / step, np.arange(len(knots)), knots)


def _unit_variance(samples: np.ndarray) -> np.ndarray:
    return samples / samples.std()
