"""Generated sounds of a home or a ward that have a pitch, as a cry has, and that the corpora lack."""

import numpy as np

from feature_store.audio import SAMPLE_RATE
from tests.sounds import faded, harmonic


def _times(seconds: float) -> np.ndarray:
    return np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE


def melody(rng: np.random.Generator) -> np.ndarray:
    """Return a few notes or chords of a tempered scale, struck or held."""
    tonic = 2 ** rng.uniform(7.3, 9.5)
    beat = rng.uniform(0.15, 0.5)
    tilt = rng.uniform(0.6, 2.5)
    is_struck = rng.random() < 0.6
    decay = rng.uniform(2, 10) if is_struck else 0
    vibrato = 0 if is_struck else rng.uniform(0, 0.008)
    chord = [0, 4, 7][: rng.choice([1, 1, 2, 3])]

    notes = []
    for semitones in rng.choice([0, 2, 4, 5, 7, 9, 12], rng.integers(3, 8)):
        times = _times(beat * rng.integers(1, 3))
        pitch = tonic * 2 ** (semitones / 12) * (1 + vibrato * np.sin(2 * np.pi * 5.5 * times))
        sound = sum(harmonic(pitch * 2 ** (interval / 12), tilt, 7) for interval in chord)
        notes.append(faded(sound * np.exp(-decay * times), 0.01))
    sound = np.concatenate(notes)
    return sound / sound.std()


def siren(rng: np.random.Generator) -> np.ndarray:
    """Return a tone that sweeps up and down, or switches between two pitches, again and again."""
    phase = _times(rng.uniform(2, 4)) * rng.uniform(0.7, 5) % 1
    sweep = rng.choice([phase, np.abs(2 * phase - 1), np.sin(np.pi * phase) ** 2, phase > 0.5])
    pitch = rng.uniform(400, 1000) * (1 + rng.uniform(0.25, 1) * sweep)
    return faded(harmonic(pitch, rng.uniform(0.7, 2.5), rng.integers(1, 6)))


def beeps(rng: np.random.Generator) -> np.ndarray:
    """Return a steady tone or hum, held or pulsed."""
    times = _times(rng.uniform(1, 4))
    tone = harmonic(np.full(len(times), 50 * 2 ** rng.uniform(0, 6)), rng.uniform(0.3, 2), rng.integers(1, 15))
    is_on = times * rng.uniform(0.7, 6) % 1 < rng.uniform(0.3, 1.4)
    return faded(tone * is_on, 0.01)
