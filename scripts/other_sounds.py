"""Sounds of a home or a ward that the corpora lack: generated tunes and alarms, and real voices made to sing."""

import numpy as np
import parselmouth
from parselmouth.praat import call
from scipy.ndimage import gaussian_filter1d
from scipy.signal import resample_poly

from feature_store.audio import SAMPLE_RATE
from feature_store.augmentation import Codec, add_reverberation, apply_codec, apply_filter
from tests.sounds import faded, harmonic

SPEECH_HERTZ = (100, 600)
CRY_HERTZ = (200, 900)
_SCALE = (-5, -3, -1, 0, 2, 4, 5, 7, 9)
_STEP_SECONDS = 0.004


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


def sped_up(samples: np.ndarray, factor: float) -> np.ndarray:
    """Play a sound faster, which raises its pitch and its formants, as a smaller throat would."""
    return resample_poly(samples, 20, round(20 * factor))


def in_a_home(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a sound as a phone in a room might record it. Otherwise the room and the codec would give cries away."""
    if rng.random() < 0.6:
        samples = add_reverberation(samples, SAMPLE_RATE, rng.uniform(0.15, 0.8), rng.uniform(-4, 12), rng)
    if rng.random() < 0.5:  # a small microphone, or a shrill voice
        corner = rng.uniform(300, 1500)
        samples = apply_filter(samples, SAMPLE_RATE, lambda hertz: hertz**2 / (hertz**2 + corner**2))
    if rng.random() < 0.25:
        samples = np.tanh(rng.uniform(1, 6) * samples / np.abs(samples).max())
    if rng.random() < 0.2:
        samples = apply_codec(Codec("libopus", 8000, int(rng.integers(6000, 12000))), samples, SAMPLE_RATE)
    return samples


def reintoned(samples: np.ndarray, search: tuple[int, int], hertz: float, spread: float) -> np.ndarray:
    """Move a voice's median pitch to `hertz`, and multiply its range by `spread`.

    `search` is the range in which Praat looks for the pitch.
    """
    sound = parselmouth.Sound(samples, SAMPLE_RATE)
    manipulation = call(sound, "To Manipulation", 0.01, *search)
    median = call(sound.to_pitch(0.01, *search), "Get quantile", 0, 0, 0.5, "Hertz")
    if np.isnan(median):
        return samples

    # Unless the pitch is bounded, as in Praat's own "Change gender" it isn't, the resynthesis may never end.
    contour = call(manipulation, "Extract pitch tier")
    call(contour, "Formula", f"min(max({hertz} * (self / {median}) ^ {spread}, 100), 900)")
    call([manipulation, contour], "Replace pitch tier")
    return call(manipulation, "Get resynthesis (overlap-add)").values[0]


def sung(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make speech into song, by Praat's overlap-add: its voiced parts are drawn out, and follow a tune."""
    sound = parselmouth.Sound(speech, SAMPLE_RATE)
    manipulation = call(sound, "To Manipulation", 0.01, *SPEECH_HERTZ)
    pitch = sound.to_pitch(0.01, *SPEECH_HERTZ)
    times = np.arange(0, sound.duration, _STEP_SECONDS)
    is_voiced = np.interp(times, pitch.xs(), pitch.selected_array["frequency"] > 0) > 0.5

    # A note starts with each voiced stretch, and now and then within one.
    notes = np.cumsum((np.diff(is_voiced, prepend=False) & is_voiced) | (rng.random(len(times)) < 0.012))
    beats = rng.uniform(1.3, 2.6) * rng.choice([1, 1, 1, 1.5, 2.5], notes[-1] + 1)
    stretch = np.where(is_voiced, beats[notes], rng.uniform(0.3, 1.2))
    durations = call("Create DurationTier", "durations", 0, sound.duration)
    for step in np.flatnonzero(np.diff(stretch)):
        call(durations, "Add point", times[step], stretch[step])
        call(durations, "Add point", times[step + 1], stretch[step + 1])

    hertz = _tune(notes, np.cumsum(stretch) * _STEP_SECONDS, rng)
    contour = call(call(parselmouth.Sound(hertz, 1 / _STEP_SECONDS), "Down to Matrix"), "To Pitch")
    call([manipulation, durations], "Replace duration tier")
    call([manipulation, call(contour, "Down to PitchTier")], "Replace pitch tier")
    song = sped_up(call(manipulation, "Get resynthesis (overlap-add)").values[0], rng.uniform(0.95, 1.3))
    if rng.random() < 0.15:  # hummed
        return apply_filter(song, SAMPLE_RATE, lambda hertz: 0.03 + 1 / (1 + (hertz / 500) ** 4))
    return song


def _tune(notes: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an untrained singer's pitch in hertz at some times, given the number of the note at each."""
    n_notes = notes[-1] + 1
    degrees = (rng.integers(len(_SCALE)) + np.cumsum(rng.integers(-2, 3, n_notes))) % len(_SCALE)
    targets = np.take(_SCALE, degrees) + rng.normal(scale=0.3, size=n_notes)
    since_onset = times - times[np.searchsorted(notes, notes)]
    scoops = rng.uniform(0, 3) * rng.random(n_notes)[notes] * np.exp(-since_onset / rng.uniform(0.03, 0.12))
    vibrato = rng.choice([0, 0.2, 0.7]) * rng.random() * np.sin(2 * np.pi * rng.uniform(4.5, 7) * times)
    drift = rng.uniform(0.3, 2) * gaussian_filter1d(rng.standard_normal(len(times)), 8)
    jitter = rng.normal(scale=rng.uniform(0, 0.12), size=len(times))
    semitones = gaussian_filter1d(targets[notes], rng.uniform(1, 6)) - scoops + vibrato + drift + jitter
    return rng.uniform(200, 430) * 2 ** (semitones / 12)
