"""Synthetic cries: every infant has a voice and a room, and every class a cue that overlaps the others'."""

import tempfile
import wave
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from filelock import FileLock
from numpy.polynomial.polynomial import polyval

from feature_store.audio import SAMPLE_RATE
from feature_store.spectra import convolve

MARKER = "SYNTHETIC.txt"
"""A file that marks its folder as generated, wherever the folder is moved."""

DEMO_SHAPE = {
    "colics": (36, 9),
    "discomfort": (140, 40),
    "eructation": (48, 12),
    "hunger": (320, 60),
    "pain": (256, 56),
    "tiredness": (20, 6),
}
"""Clips and infants for each class. SPLANN's rarest classes are rarer still, too rare to score at this size."""


class Manner(NamedTuple):
    """How one cry is made, each trait in standard deviations."""

    pitch: float
    slope: float
    length: float
    brightness: float
    breath: float
    tremor: float


# Invented, and no description of real cries.
_CUES = {
    "colics": Manner(1.5, 0, 1, 1, 0, 3),
    "discomfort": Manner(0, 2.5, 0, -1, 0, 0),
    "eructation": Manner(-1.5, 0, -2.5, 0, 2, 0),
    "hunger": Manner(0, 0, 0, 0, -1.5, -1),
    "pain": Manner(2, -1.5, 1.5, 2, 1, -1),
    "tiredness": Manner(-2, -2, 1.5, -2.5, 1, 0),
}


@dataclass(frozen=True)
class Infant:
    """A synthetic infant, with the room and the device that it is recorded with.

    Attributes:
        habits: How its cries differ from the average, for each trait of a `Manner`.
        formants: The resonances of its voice, in Hz.
        room: The room's impulse response.
        hum: The level of the background noise.
        gain: The level of the cry.
    """

    habits: np.ndarray
    formants: np.ndarray
    room: np.ndarray
    hum: float
    gain: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        """Draw an infant at random."""
        echo = rng.normal(size=2000) * np.exp(-np.arange(2000) / rng.uniform(100, 500)) * rng.uniform(0.005, 0.04)
        return cls(
            habits=rng.normal(scale=0.6, size=len(Manner._fields)),
            formants=np.array([1100, 3300, 5500]) * rng.lognormal(sigma=0.08, size=3),
            room=np.r_[1, echo],
            hum=rng.uniform(0.001, 0.006),
            gain=rng.uniform(0.05, 0.15),
        )

    def cry(self, cue: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the samples of one cry. `cue` is what its class adds to each trait."""
        manner = Manner(*(cue + self.habits + rng.normal(scale=0.7, size=len(cue))))
        progress = np.linspace(0, 1, int(0.65 * np.exp(0.13 * manner.length) * SAMPLE_RATE))
        seconds = np.arange(len(progress)) / SAMPLE_RATE
        melody = 0.08 * np.sin(np.pi * progress) + 0.08 * manner.slope * (progress - 0.5)
        tremor = 0.012 * np.exp(0.55 * manner.tremor) * np.sin(2 * np.pi * rng.uniform(8, 11) * seconds)
        pitch_wander = np.interp(progress, np.linspace(0, 1, 12), rng.normal(size=12))
        level_wander = np.interp(progress, np.linspace(0, 1, 12), rng.normal(size=12))
        pitch = 400 * np.exp(0.055 * manner.pitch + melody + tremor + 0.02 * pitch_wander)

        harmonics = np.arange(1, int(0.5 * SAMPLE_RATE / pitch.max()) + 1)
        resonance = (1 / (1 + ((harmonics[:, None] * pitch.mean() - self.formants) / 400) ** 2)).sum(axis=1)
        levels = (0.3 + resonance) * harmonics ** (0.22 * manner.brightness - 1.2)
        fundamental = np.exp(2j * np.pi * np.cumsum(pitch) / SAMPLE_RATE)
        voiced = polyval(fundamental, [0, *levels]).imag  # its powers are its harmonics, and cost far less than sines
        voice = voiced / voiced.std() + 0.08 * np.exp(0.5 * manner.breath) * rng.normal(size=len(progress))

        envelope = np.sin(np.pi * progress).clip(0) ** 0.4 * np.exp(0.3 * level_wander)
        in_room = convolve(np.pad(voice * envelope, (800, 0)), self.room)
        return self.gain * in_room / in_room.std() + self.hum * rng.normal(size=len(in_room))


def generate(
    folder: Path, shape: Mapping[str, tuple[int, int]] = DEMO_SHAPE, infants: int = 90, cue: float = 1, seed: int = 0
) -> Path:
    """Write class folders and a manifest. With `cue` 0, the sound says who cries and nothing about why."""
    rng = np.random.default_rng(seed)
    ward = [Infant.draw(rng) for _ in range(infants)]
    lines = ["file,label,subject"]
    for label, (clips, subjects) in shape.items():
        (folder / label).mkdir(parents=True)
        members = rng.choice(infants, subjects, replace=False)
        for number, member in enumerate(np.r_[members, rng.choice(members, clips - subjects)]):
            name = f"{label}/infant{member:02}_{number:03}.wav"
            write_wav(folder / name, ward[member].cry(cue * np.array(_CUES[label]), rng))
            lines.append(f"{name},{label},infant{member:02}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / MARKER).write_text("These cries are synthetic. No infant was recorded.\n", encoding="utf-8")
    return folder


def demo(folder: Path) -> Path:
    """Generate the demo corpus, unless it is there already. `folder` appears only once it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".demo-") as scratch:
                generate(Path(scratch, "demo"), cue=0.75).rename(folder)
    return folder


def write_wav(path: Path, samples: np.ndarray) -> None:
    """Write samples between -1 and 1 as a mono WAV file of 16 bits."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
