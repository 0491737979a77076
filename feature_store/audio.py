"""The one decoder: any supported file in, mono samples at one rate out."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from feature_store.errors import UnusableAudioError

SAMPLE_RATE = 16_000
MIN_SECONDS = 0.1
MAX_SECONDS = 3600
"""For a clip, which is held whole. A recording that is cut may be of any length."""
SILENCE = 10 ** (-72 / 20)
SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".3gp", ".caf", ".aif", ".aiff", ".amr"})

# FFmpeg also reads playlists, which would let a request to a served model open other files and addresses.
_CONTAINERS = "wav,w64,flac,ogg,mp3,mov,aac,caf,aiff,amr,matroska"
# These may only estimate their length, from the bit rate.
_ESTIMATED_LENGTH = frozenset({"mp3", "aac", "amr"})
# openSMILE wraps +1.0 round to -32,768.
_FULL_SCALE = 32767 / 32768
_SECONDS_IN_A_BLOCK = 4
_SECONDS_PAST_THE_END = 0.25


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
        with _opened(self.source) as container:
            pieces, count = [], 0
            for piece in self._resampled(container):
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

    def _resampled(self, container: InputContainer) -> Iterator[av.AudioFrame]:
        stream, declared = container.streams.audio[0], _declared_seconds(container)
        self.source_rate, self.codec = stream.sample_rate, stream.codec_context.name
        _refuse_longer(declared, self._longest)
        to_float = av.AudioResampler(format="flt")
        to_rate = av.AudioResampler(format="flt", layout="mono", rate=self.rate)
        for decoded in container.decode(stream):
            for frame in to_float.resample(decoded):
                mono = frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1)
                self._digest.update(mono.tobytes())
                mixed = av.AudioFrame.from_ndarray(mono[np.newaxis], format="flt", layout="mono")
                mixed.sample_rate = frame.sample_rate
                self.seconds += frame.samples / frame.sample_rate
                _refuse_longer(self.seconds, self._longest)
                yield from to_rate.resample(mixed)
        yield from to_rate.resample(None)

        if container.format.name not in _ESTIMATED_LENGTH and self.seconds < 0.95 * declared - 0.15:
            raise UnusableAudioError(f"corrupt: cut off after {self.seconds:.2f} of its {declared:.2f} s")
        if not self.seconds:
            raise UnusableAudioError("empty: it has no samples")
        _refuse_too_short(self.seconds)


def in_pieces(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """All but the last have this size."""
    held = np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield held[:size]
            held = held[size:]
    yield held


def find_audio(folder: Path) -> list[Path]:
    """Audio files at any depth, without what operating systems and archivers leave behind."""
    found: list[Path] = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            found += [entry] if entry.suffix.lower() in SUFFIXES else []
        elif entry.resolve() not in {ancestor.resolve() for ancestor in entry.parents}:
            found += find_audio(entry)
    return found


def decode(source: Path | bytes, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Raises UnusableAudioError for a clip that is corrupt, empty, silent, too short or too long."""
    return Stream(source, rate, MAX_SECONDS).whole()


def declared_seconds(source: Path | bytes) -> float:
    """As the header has it, without decoding. 0 for a file that doesn't say or doesn't open."""
    try:
        with _opened(source) as container:
            return _declared_seconds(container)
    except UnusableAudioError:
        return 0


def audible(samples: np.ndarray, seconds: float) -> np.ndarray:
    _refuse_too_short(seconds)
    # The ends are ignored, because resampling a constant offset rings there.
    if np.ptp(samples[32:-32]) < 2 * SILENCE:
        raise UnusableAudioError("silent: it never rises above -72 dBFS")
    return samples


@contextmanager
def _opened(source: Path | bytes) -> Iterator[InputContainer]:
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            _check_size(file.read(8), file.seek(0, io.SEEK_END))
            file.seek(0)
            with av.open(file, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore") as container:
                if not container.streams.audio or container.streams.audio[0].codec_context is None:
                    raise UnusableAudioError("corrupt: it has no audio stream")
                yield container
    except av.FFmpegError as error:
        raise UnusableAudioError(f"corrupt, or not a supported audio format ({error.strerror})") from error
    except OSError as error:
        raise UnusableAudioError(f"unreadable: {error.strerror}") from error


def _check_size(header: bytes, size: int) -> None:
    if not size:
        raise UnusableAudioError("empty: the file has no bytes")
    # FFmpeg takes a cut-off WAV file for a shorter one. Recorders that stream declare 2 GiB or more.
    declared = int.from_bytes(header[4:], "little") if header.startswith(b"RIFF") else 0
    if size < 0.95 * declared < 0.9 * 2**31:
        raise UnusableAudioError(f"corrupt: cut off after {size:,} of its {declared + 8:,} bytes")


def _declared_seconds(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    return float((stream.duration or 0) * (stream.time_base or 0))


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
