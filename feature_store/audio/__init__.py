"""The one decoder: any supported file in, mono samples at one rate out."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from feature_store.audio.files import SUFFIXES as SUFFIXES
from feature_store.audio.files import find_audio as find_audio
from feature_store.audio.tracks import open_track
from feature_store.errors import UnusableAudioError

SAMPLE_RATE = 16_000
MIN_SECONDS = 0.1
MAX_SECONDS = 3600
"""For a clip, which is held whole. A recording that is cut may be of any length."""
SILENCE = 10 ** (-72 / 20)

# openSMILE wraps +1.0 round to -32,768.
_FULL_SCALE = 32767 / 32768
_SECONDS_IN_A_BLOCK = 4
_SECONDS_PAST_THE_END = 0.25
# Enough to judge a clip's channels as a whole: 22 s of stereo at 48 kHz, in 8 MiB.
_SAMPLES_MIXED_AT_ONCE = 2**21
# The power of the channels' sum over the sum of their powers: 2 for two alike, 1 for unrelated ones, 0 for opposites.
_CANCELLING = 0.5


class Span(NamedTuple):
    """In seconds."""

    start: float
    end: float


class Stream:
    """A file's sound, a few seconds at a time. Its digest and its length are known once it has been read."""

    def __init__(self, source: Path | bytes, rate: int = SAMPLE_RATE, longest: float = np.inf) -> None:
        self.source, self.rate, self._longest = source, rate, longest
        self.seconds, self.source_rate, self.codec = 0.0, 0, ""
        self._digest = hashlib.sha256()

    @property
    def digest(self) -> str:
        """Of the sound before resampling, so a WAV file and its FLAC copy share it."""
        return self._digest.hexdigest()

    def __iter__(self) -> Iterator[np.ndarray]:
        pieces, count = [], 0
        for piece in self._resampled():
            pieces.append(piece.to_ndarray()[0])
            if (count := count + piece.samples) >= _SECONDS_IN_A_BLOCK * self.rate:
                yield _within_full_scale(np.concatenate(pieces))
                pieces, count = [], 0
        if pieces:
            yield _within_full_scale(np.concatenate(pieces))

    def whole(self) -> np.ndarray:
        return audible(np.concatenate(list(self)), self.seconds)

    def excerpts(self, spans: Iterable[Span]) -> Iterator[tuple[Span, np.ndarray]]:
        """In order of time, holding little more than one of them. One far past the end comes out empty."""
        blocks, held, position = iter(self), np.empty(0, np.float32), 0
        for span in sorted(spans):
            first, last = round(span.start * self.rate), round(span.end * self.rate)
            _refuse_longer(span.end - span.start, MAX_SECONDS)
            while position + len(held) < last and (block := next(blocks, None)) is not None:
                passed = min(first - position, len(held))
                held, position = np.concatenate([held[passed:], block]), position + passed
            beyond = last > position + len(held) + _SECONDS_PAST_THE_END * self.rate
            yield span, held[:0] if beyond else held[first - position : last - position]
        for _ in blocks:
            pass

    def _resampled(self) -> Iterator[av.AudioFrame]:
        with open_track(self.source) as track:
            self.source_rate, self.codec = track.rate, track.codec
            _refuse_longer(track.declared_seconds, self._longest)
            for (rate, *_), frames in groupby(track.frames(), _frame_format):
                to_rate = av.AudioResampler(format="flt", layout="mono", rate=self.rate)
                for mono in _mixed(self._stretches(frames), rate):
                    self._digest.update(mono.tobytes())
                    for start in range(0, len(mono), rate):
                        second = av.AudioFrame.from_ndarray(mono[np.newaxis, start : start + rate], "flt", "mono")
                        second.sample_rate = rate
                        yield from to_rate.resample(second)
                yield from to_rate.resample(None)
        if not self.seconds:
            raise UnusableAudioError("empty: it has no samples")
        _refuse_too_short(self.seconds)

    def _stretches(self, frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
        """Frames of one format, gathered into matrices with a column for each channel."""
        to_float = av.AudioResampler(format="flt")
        held, count = [], 0
        for decoded in frames:
            for frame in to_float.resample(decoded):
                self.seconds += frame.samples / frame.sample_rate
                _refuse_longer(self.seconds, self._longest)
                held.append(frame.to_ndarray().reshape(frame.samples, -1))
                if (count := count + held[-1].size) >= _SAMPLES_MIXED_AT_ONCE:
                    stretch, held, count = np.concatenate(held), [], 0
                    yield stretch
        if held:
            stretch, held = np.concatenate(held), []  # or its frames would be held beside it
            yield stretch


def rechunk(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """All but the last have this size."""
    held = np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield held[:size]
            held = held[size:]
    yield held


def decode(source: Path | bytes, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Raises UnusableAudioError for a clip that is corrupt, empty, silent, too short or too long."""
    return Stream(source, rate, MAX_SECONDS).whole()


def declared_seconds(source: Path | bytes) -> float:
    """The length without decoding: as the header has it, or else by the packets. 0 for a file that doesn't open."""
    try:
        with open_track(source) as track:
            return track.declared_seconds or track.count_seconds()
    except UnusableAudioError:
        return 0


def audible(samples: np.ndarray, seconds: float) -> np.ndarray:
    _refuse_too_short(seconds)
    # The ends are ignored, because resampling a constant offset rings there.
    if np.ptp(samples[32:-32]) < 2 * SILENCE:
        raise UnusableAudioError("silent: it never rises above -72 dBFS")
    return samples


def _frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _mixed(stretches: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """The mean of each stretch's channels or, where they cancel each other, the loudest channel alone."""
    alone = None
    for number, channels in enumerate(stretches):
        with np.errstate(all="ignore"):  # samples that aren't numbers are refused later
            mean, count = channels.mean(axis=1), channels.shape[1]
            # The last moment of a long recording is too little to judge by, and is mixed like what came before.
            if count > 1 and (not number or len(mean) >= rate):
                powers = np.array([channel.var() for channel in channels.T])
                if not count**2 * mean.var() < _CANCELLING * powers.sum():
                    alone = None
                elif alone is None or powers[alone] < powers.max() / 2:  # a change between equals would only click
                    alone = int(powers.argmax())
        yield mean if alone is None else np.ascontiguousarray(channels[:, alone])


def _refuse_longer(seconds: float, longest: float) -> None:
    if seconds > longest:
        raise UnusableAudioError(f"too long: the limit is {longest // 60:.0f} minutes")


def _refuse_too_short(seconds: float) -> None:
    if seconds < MIN_SECONDS:
        raise UnusableAudioError(f"too short: {seconds * 1000:.0f} ms, and {MIN_SECONDS * 1000:.0f} ms are needed")


def _within_full_scale(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise UnusableAudioError("corrupt: some samples are not numbers")
    return np.clip(samples, -1, _FULL_SCALE)
