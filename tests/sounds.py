"""Generated cries and other sounds of a ward, alone or placed at known times."""

import numpy as np
import pandas as pd
from scipy.signal import butter, lfilter

from cry_experiments.data.named.synthetic import Infant, write_wav
from feature_store.audio import SAMPLE_RATE


def harmonic(pitch, tilt=1.0, partials=12):
    """`pitch` is in hertz, for each sample."""
    numbers = np.arange(1, min(partials, int(0.48 * SAMPLE_RATE / pitch.max())) + 1)
    sound = numbers**-tilt @ np.sin(np.outer(numbers, 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE))
    return sound / sound.std()


def faded(sound, seconds=0.03):
    ramp = np.minimum(np.arange(len(sound)) / (seconds * SAMPLE_RATE), 1)
    return sound * ramp * ramp[::-1]


def _times(rng, shortest, longest):
    return np.arange(int(rng.uniform(shortest, longest) * SAMPLE_RATE)) / SAMPLE_RATE


def plain_cry(rng):
    times = _times(rng, 0.3, 2)
    along = times / times[-1]
    melody = rng.uniform(0.03, 0.25) * np.sin(np.pi * along) + rng.uniform(-0.15, 0.15) * (along - 0.5)
    vibrato = rng.uniform(0, 0.03) * np.sin(2 * np.pi * rng.uniform(4, 11) * times)
    pitch = rng.uniform(320, 650) * np.exp(melody + vibrato) * (1.8 if rng.random() < 0.1 else 1)
    sound = harmonic(pitch, rng.uniform(0.3, 1.6), rng.integers(4, 14))
    return faded(sound + rng.uniform(0, 0.15) * rng.normal(size=len(sound)), rng.uniform(0.01, 0.1))


def demo_cry(rng):
    """Without the quiet before and after it."""
    sound = Infant.draw(rng).cry(rng.normal(scale=1.2, size=6), rng)[800:-2000]
    return sound / sound.std()


def alarm(rng):
    """Beeps of one note or several, or a sweeping pure tone."""
    times, base = _times(rng, 0.2, 2.5), rng.uniform(300, 1500)
    if rng.random() < 0.25:
        return faded(harmonic(base * (1 + rng.uniform(0.05, 0.3) * np.sin(rng.uniform(3, 20) * times)), partials=1))
    notes = rng.choice([1, 1.26, 1.5], 12) if rng.random() < 0.4 else np.ones(12)
    pitch = base * notes[(times / rng.uniform(0.22, 0.5)).astype(int)]
    return faded(harmonic(pitch, rng.uniform(0.3, 2), rng.integers(1, 9)), 0.01)


def adult(rng):
    times = _times(rng, 0.5, 2)
    pitch = rng.uniform(100, 210) * (1 + 0.1 * np.sin(rng.uniform(2, 8) * times))
    return faded(harmonic(pitch, partials=25) * np.abs(np.sin(rng.uniform(8, 14) * times)))


def rustle(rng):
    sound = lfilter(*butter(2, rng.uniform(0.05, 0.9)), rng.normal(size=len(_times(rng, 0.2, 2))))
    return faded(sound / sound.std())


CRIES, OTHERS = (plain_cry, demo_cry), (alarm, adult, rustle)


def ward(rng, seconds, cries=CRIES, others=OTHERS):
    """A recording, and the start and end of each cry in it."""
    samples, spans = rng.uniform(0.0005, 0.004) * rng.normal(size=int(seconds * SAMPLE_RATE)), []
    position = int(rng.uniform(0.3, 1) * SAMPLE_RATE)
    while True:
        is_cry = not others or (cries and rng.random() < 0.5)
        sound = rng.uniform(0.03, 0.15) * rng.choice(cries if is_cry else others)(rng)
        if position + len(sound) > len(samples):
            return samples.astype(np.float32), np.reshape(spans, (-1, 2)) / SAMPLE_RATE
        samples[position : position + len(sound)] += sound
        spans += [(position, position + len(sound))] if is_cry else []
        position += len(sound) + int(rng.uniform(0.25, 1.5) * SAMPLE_RATE)


def boundaries_within(found, true, tolerance=0.1):
    """The share of the true starts and ends that have a found one so near."""
    return (np.abs(true[:, None] - found).min(axis=1) <= tolerance).mean()


def cry_at(hertz):
    def sound(rng):
        along = np.linspace(0, 1, rng.integers(8000, 16000))
        return faded(harmonic(hertz * rng.uniform(0.9, 1.1) * (1 + 0.15 * np.sin(np.pi * along))))

    return (sound,)


SOUNDS = {"hunger": cry_at(360), "pain": cry_at(560)}


def labelled_wards(folder):
    """A corpus of two recordings of each of four infants."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    rows = [(f"{infant}-{label}.wav", label, f"infant{infant}") for infant in range(4) for label in SOUNDS]
    for name, label, _ in rows:
        write_wav(folder / name, ward(rng, 20, SOUNDS[label])[0])
    pd.DataFrame(rows, columns=["file", "label", "subject"]).to_csv(folder / "manifest.csv", index=False)
    return folder
