"""Ways to alter a clip's sound: random augmentations to train on, and fixed conditions to test under."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import av
import numpy as np

from feature_store import noises
from feature_store.noises import RecordedNoise
from feature_store.preprocessing import equalise, loud_level
from feature_store.runtime.files import short_digest
from feature_store.spectra import apply_filter, convolve

KINDS = ("reverberation", "noise", "voices", "microphone", "bandwidth", "codec")
"""The kinds of training augmentation, in the order in which they reach a real recording."""

USER_NOISE = "own noise"
CONDITIONS = {
    "rain": "rain, 20 dB below the clip",
    "speech": "someone talking, 20 dB below the clip",
    "reverberation": "a room that rings for 0.7 s",
    "8 kHz": "a sample rate of 8 kHz",
    "phone": "a phone's codec, G.723.1",
    USER_NOISE: "your own noise, 20 dB below the clip",
}
"""The conditions of the stress test, with their descriptions."""

MATCHED_ROOM_SECONDS = (0.6, 1.0)
MATCHED_BAND_HERTZ = (300, 3400)
MATCHED_NOISE_DB = 22
"""How far the matched test's hiss lies below a clip's loud frames."""
_MATCHED_DIRECT_DB = -10
"""As if far from the microphone. More of the direct sound would bring more of the first room with it."""

_CHANCES = {"reverberation": 0.15, "noise": 1, "voices": 1, "microphone": 0.15, "bandwidth": 0.25, "codec": 0.25}
"""How often each kind is applied. A clip has few augmentations, so each has the two that cost a model most."""
_TRAINING_SNR_DB = (12, 32)
_MAX_NOISE_SECONDS = 30


class Codec(NamedTuple):
    """An FFmpeg encoder, with the sample rate and the bit rate to run it at."""

    name: str
    rate: int
    bit_rate: int


_TRAINING_CODECS = (
    Codec("libopus", 8000, 8000),
    Codec("libopus", 16_000, 16_000),
    Codec("libmp3lame", 16_000, 24_000),
    Codec("pcm_mulaw", 8000, 64_000),
)
_PHONE_CODEC = Codec("g723_1", 8000, 6300)
_PCM_8_KHZ = Codec("pcm_s16le", 8000, 128_000)


@dataclass(frozen=True, kw_only=True)
class Alteration(ABC):
    """The base of the transforms in this file. A subclass defines `alter`.

    The random numbers are seeded by the clip's samples, so a clip is always altered alike, whatever its label. The
    fields' names and values are part of that seed, and of the folder's name in the store.
    """

    version: ClassVar[int]
    """A change to what a subclass does needs a new number, or the store would give old rows."""
    recordings: RecordedNoise = field(default_factory=RecordedNoise)

    @property
    def settings(self) -> Mapping[str, str]:
        fields = vars(self) | {"recordings": self.recordings.digests}
        return {"alteration": short_digest([self.version, fields])}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        return _alter_once(self, samples.astype(np.float32).tobytes(), rate).copy()

    @abstractmethod
    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        """Return the altered samples, of the same length and at any level."""


@lru_cache(maxsize=1)
def _alter_once(alteration: Alteration, clip: bytes, rate: int) -> np.ndarray:
    """Return the altered samples. They are kept, because an extractor and its by-products ask for them in turn."""
    seed = hashlib.sha256(clip + alteration.settings["alteration"].encode()).digest()
    altered = alteration.alter(np.frombuffer(clip, np.float32), rate, np.random.default_rng(int.from_bytes(seed)))
    overload = max(np.abs(altered).max() / 0.99, 1)
    return (altered / overload).astype(np.float32)


@dataclass(frozen=True)
class TrainingAugmentation(Alteration):
    """A random mix of effects to train on. Each kind is applied by chance, and at least one always is.

    Attributes:
        kinds: The `KINDS` to draw from.
        number: Which of a clip's augmentations this is.
    """

    version = 2
    kinds: tuple[str, ...]
    number: int

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        drawn = [kind for kind in self.kinds if rng.random() < _CHANCES[kind]]
        for kind in drawn or [rng.choice(self.kinds)]:
            samples = self._apply(kind, samples, rate, rng)
        return samples

    def _apply(self, kind: str, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        match kind:
            case "reverberation":
                return add_reverberation(samples, rate, rng.uniform(0.15, 0.9), rng.uniform(-3, 15), rng)
            case "noise" | "voices":
                noise = self._choose_noise(kind, rng)
                return add_noise(samples, rate, noise, rng.uniform(*_TRAINING_SNR_DB), rng)
            case "microphone":
                return apply_filter(samples, rate, partial(noises.random_response, deviation_db=3, rng=rng))
            case "bandwidth":
                return limit_band(samples, rate, rng.choice([0, 100, 300]), rng.choice([3400, 4000, 4000, 5500]))
            case _:
                codec = _TRAINING_CODECS[rng.integers(len(_TRAINING_CODECS))]
                return apply_codec(codec, samples, rate)

    def _choose_noise(self, kind: str, rng: np.random.Generator) -> noises.Noise:
        if self.recordings.paths and rng.random() < 0.5:
            return self.recordings
        if kind == "voices":
            return noises.training_speech
        return noises.hum if rng.random() < 0.1 else noises.coloured


@dataclass(frozen=True)
class MatchedConditions(Alteration):
    """Makes all clips sound as if recorded alike: with one microphone, in like rooms, and over a narrow, noisy line."""

    version = 1

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        room_seconds = rng.uniform(*MATCHED_ROOM_SECONDS)
        in_room = add_reverberation(equalise(samples, rate), rate, room_seconds, _MATCHED_DIRECT_DB, rng)
        on_line = apply_filter(in_room, rate, _telephone_gain)
        hiss = apply_filter(rng.standard_normal(len(samples)).astype(np.float32), rate, _telephone_gain)
        return on_line + hiss * loud_level(on_line, rate) / hiss.std() * 10 ** (-MATCHED_NOISE_DB / 20)


@dataclass(frozen=True)
class StressCondition(Alteration):
    """One of the stress test's `CONDITIONS`, by name."""

    version = 2
    name: str

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        match self.name:
            case "reverberation":
                return add_reverberation(samples, rate, 0.7, 0, rng)
            case "8 kHz":
                return apply_codec(_PCM_8_KHZ, samples, rate)
            case "phone":
                return apply_codec(_PHONE_CODEC, samples, rate)
            case "rain":
                return add_noise(samples, rate, noises.rain, 20, rng)
            case "speech":
                return add_noise(samples, rate, noises.stress_speech, 20, rng)
            case _:
                return add_noise(samples, rate, self.recordings, 20, rng)


def _telephone_gain(hertz: np.ndarray) -> np.ndarray:
    """Return the gain at each frequency. Both edges are steep, as a gentle one would let a room's rumble through."""
    low, high = MATCHED_BAND_HERTZ
    return np.interp(hertz, [0.9 * low, 1.1 * low, 0.9 * high, 1.05 * high], [0, 1, 1, 0])


# The effects of a room, a microphone and a line. Each keeps the clip's length.


def add_noise(
    samples: np.ndarray, rate: int, noise: noises.Noise, snr_db: float, rng: np.random.Generator
) -> np.ndarray:
    """Add noise to a clip. `snr_db` is the ratio of the whole clip's power to the whole noise's."""
    length = min(len(samples), _MAX_NOISE_SECONDS * rate)
    sound = np.resize(noise(length, rate, rng), len(samples))
    gain = samples.std() / max(sound.std(), 1e-9) * 10 ** (-snr_db / 20)
    return samples + (gain * sound).astype(samples.dtype)


def add_reverberation(
    samples: np.ndarray, rate: int, seconds: float, direct_db: float, rng: np.random.Generator
) -> np.ndarray:
    """Put a clip in a room whose echoes die away by 60 dB in `seconds`. The direct sound is `direct_db` above them."""
    times = np.arange(int(seconds * rate)) / rate
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / seconds) * (times > 0.003)
    response[0] = np.linalg.norm(response) * 10 ** (direct_db / 20)
    response = (response / np.linalg.norm(response)).astype(samples.dtype)
    return convolve(samples, response)[: len(samples)]


def limit_band(samples: np.ndarray, rate: int, low: float, high: float) -> np.ndarray:
    """Keep the band from `low` to `high` hertz. The upper edge is as steep as a resampler's."""

    def gain(hertz: np.ndarray) -> np.ndarray:
        low_pass = np.interp(hertz, [0.9 * high, 1.05 * high], [1, 0])
        return low_pass / np.hypot(1, (low / (hertz + 1)) ** 2)

    return apply_filter(samples, rate, gain)


def apply_codec(codec: Codec, samples: np.ndarray, rate: int) -> np.ndarray:
    """Encode a clip and decode it again, at a level that suits the codec."""
    encoder: Any = av.CodecContext.create(codec.name, "w")
    encoder.sample_rate = codec.rate
    encoder.layout = "mono"
    encoder.bit_rate = codec.bit_rate
    encoder.format = encoder.codec.audio_formats[0]
    if codec.name == "libopus":
        encoder.options = {"compression_level": "0"}  # the quickest, at the same bit rate

    gain = 0.7 / np.abs(samples).max()
    padded = np.pad(gain * samples, (0, rate // 5)).astype(np.float32)  # a codec delays its output
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = rate
    packets = [*encoder.encode(frame), *encoder.encode(None)]

    decoder: Any = av.CodecContext.create("mp3" if codec.name == "libmp3lame" else codec.name, "r")
    decoder.sample_rate = codec.rate
    decoder.layout = "mono"
    decoder.extradata = encoder.extradata

    resampler = av.AudioResampler("flt", "mono", rate)
    pieces = []
    for packet in packets:
        for decoded in decoder.decode(packet):
            pieces += [piece.to_ndarray()[0] for piece in resampler.resample(decoded)]
    return np.concatenate(pieces)[: len(samples)] / gain
