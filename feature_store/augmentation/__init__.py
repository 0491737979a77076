"""Altered copies of a clip: random ones to train on, and conditions to test under."""

import hashlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from feature_store.audio import decode
from feature_store.augmentation import noises
from feature_store.augmentation.effects import (
    Codec,
    add_noise,
    add_reverberation,
    apply_codec,
    apply_filter,
    equalise,
    limit_band,
)
from feature_store.errors import InputError, UnusableAudioError
from feature_store.level import loud_level
from feature_store.runtime.files import short_digest

KINDS = ("reverberation", "noise", "voices", "microphone", "bandwidth", "codec")
"""In the order in which they reach a recording."""
USER_NOISE = "own noise"
CONDITIONS = {
    "rain": "rain, 20 dB below the clip",
    "speech": "someone talking, 20 dB below the clip",
    "reverberation": "a room that rings for 0.7 s",
    "8 kHz": "a sample rate of 8 kHz",
    "phone": "a phone's codec, G.723.1",
    USER_NOISE: "your own noise, 20 dB below the clip",
}
MATCHED_ROOM_SECONDS = (0.6, 1.0)
_MATCHED_DIRECT_DB = -10
"""As if far from the microphone. More of the direct sound would bring more of the first room with it."""
MATCHED_BAND_HERTZ = (300, 3400)
MATCHED_NOISE_DB = 22
"""Below the loud frames."""

_VERSION = 1
"""Of all that this package does to audio. A change needs a new number, or the store would give old copies."""
_HARDEST = (("voices",), ("noise",), ("voices",), ("bandwidth", "codec"))
"""A clip's copies take these in turn. Voices come twice, because a voice is the noise that is most like a cry."""
_CHANCE_OF_ANOTHER_KIND = 0.25
_CODECS = (
    Codec("libopus", 8000, 8000),
    Codec("libopus", 16_000, 16_000),
    Codec("libmp3lame", 16_000, 24_000),
    Codec("pcm_mulaw", 8000, 64_000),
)
_PHONE = Codec("g723_1", 8000, 6300)


@dataclass(frozen=True)
class RecordedNoise:
    """The user's own noise, as a source of `Noise`."""

    paths: tuple[Path, ...] = ()
    digests: tuple[str, ...] = ()
    """Of their audio, in sorted order."""

    def __call__(self, length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
        number = rng.integers(len(self.paths))
        sound, audible = _decoded(self.paths[number], self.digests[number], rate)
        return sound.take(rng.choice(audible) - rng.integers(length // 2) + np.arange(length), mode="wrap")


@lru_cache(maxsize=16)
def _decoded(path: Path, digest: str, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the samples, and places in them that are no pause. The digest keeps a changed file out of the cache."""
    try:
        sound = decode(path, rate)
    except UnusableAudioError as error:  # it would pass for a fault of the clip, whose copy would be left out
        raise InputError(f"{socket.gethostname()} can't read the noise {path} ({error}).") from None
    frame = rate // 20
    levels = sound[: len(sound) // frame * frame].reshape(-1, frame).std(axis=1)
    return sound, frame * np.flatnonzero(levels >= levels.max() / 30)


@dataclass(frozen=True, kw_only=True)
class Alteration(ABC):
    """Its random numbers come from the clip's own samples, so a clip always gets the same copy, whatever its label."""

    recordings: RecordedNoise = RecordedNoise()

    @property
    def settings(self) -> Mapping[str, str]:
        return {"alteration": short_digest([_VERSION, vars(self) | {"recordings": self.recordings.digests}])}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        seed = hashlib.sha256(samples.tobytes() + self.settings["alteration"].encode()).digest()
        altered = self.alter(samples.astype(float), rate, np.random.default_rng(int.from_bytes(seed)))
        return (altered / max(np.abs(altered).max() / 0.99, 1)).astype(np.float32)

    @abstractmethod
    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray: ...


@dataclass(frozen=True)
class TrainingAugmentation(Alteration):
    kinds: tuple[str, ...]
    number: int

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        turn = (self.number + np.abs(samples).argmax()) % len(_HARDEST)  # a clip with one copy may get any of them
        surely = rng.choice([kind for kind in _HARDEST[turn] if kind in self.kinds] or self.kinds)
        for kind in self.kinds:
            if kind == surely or rng.random() < _CHANCE_OF_ANOTHER_KIND:
                samples = self._with(kind, samples, rate, rng)
        return samples

    def _with(self, kind: str, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        match kind:
            case "reverberation":
                return add_reverberation(samples, rate, rng.uniform(0.15, 0.9), rng.uniform(-3, 15), rng)
            case "noise" | "voices":
                generated = noises.voices if kind == "voices" else noises.hum if rng.random() < 0.1 else noises.coloured
                own = self.recordings.paths and rng.random() < 0.5
                return add_noise(samples, rate, self.recordings if own else generated, rng.uniform(10, 30), rng)
            case "microphone":
                return apply_filter(samples, rate, partial(noises.ripples, deviation_db=3, rng=rng))
            case "bandwidth":
                return limit_band(samples, rate, rng.choice([0, 100, 300]), rng.choice([3400, 4000, 4000, 5500]))
        return apply_codec(_CODECS[rng.integers(len(_CODECS))], samples, rate)


@dataclass(frozen=True)
class MatchedConditions(Alteration):
    """Makes all clips sound as if recorded alike: with one microphone, in like rooms, and over a narrow, noisy line."""

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        in_a_room = add_reverberation(
            equalise(samples, rate), rate, rng.uniform(*MATCHED_ROOM_SECONDS), _MATCHED_DIRECT_DB, rng
        )
        heard = apply_filter(in_a_room, rate, _telephone_band)
        hiss = apply_filter(rng.standard_normal(len(samples)), rate, _telephone_band)
        return heard + hiss * loud_level(heard, rate) / hiss.std() * 10 ** (-MATCHED_NOISE_DB / 20)


def _telephone_band(hertz: np.ndarray) -> np.ndarray:
    """Both edges are steep, as a gentle one would leave a room's rumble to be heard."""
    low, high = MATCHED_BAND_HERTZ
    return np.interp(hertz, [0.9 * low, 1.1 * low, 0.9 * high, 1.05 * high], [0, 1, 1, 0])


@dataclass(frozen=True)
class StressCondition(Alteration):
    name: str

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        match self.name:
            case "reverberation":
                return add_reverberation(samples, rate, 0.7, 0, rng)
            case "8 kHz":
                return apply_codec(Codec("pcm_s16le", 8000, 128_000), samples, rate)
            case "phone":
                return apply_codec(_PHONE, samples, rate)
        noise: noises.Noise = {"rain": noises.rain, "speech": noises.talker}.get(self.name, self.recordings)
        return add_noise(samples, rate, noise, 20, rng)
