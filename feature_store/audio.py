"""Finds and decodes recordings: any supported file in, mono samples at one sample rate out."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from feature_store.errors import TooLongError, UnusableAudioError
from feature_store.runtime.interruptions import allow_interruption
from feature_store.tracks import Track, open_track

SAMPLE_RATE = 16_000
MIN_SECONDS = 0.1
MAX_SECONDS = 3600
"""The limit for sound that is held whole in memory. A recording that is cut into segments may be of any length."""
MAX_CLIP_SECONDS = 600
"""The limit for a clip that features are extracted from. Trimming and altering it take about 100 MB a minute."""
SILENCE = 10 ** (-72 / 20)

# openSMILE wraps +1.0 round to -32,768.
_FULL_SCALE = 32767 / 32768
_SECONDS_PER_BLOCK = 4
_MAX_SECONDS_PAST_END = 0.25
# Enough to judge a clip's channels as a whole: 22 s of stereo at 48 kHz, in 8 MiB.
_SAMPLES_MIXED_AT_ONCE = 2**21
# The power of the channels' sum over the sum of their powers: 2 for two alike, 1 for unrelated ones, 0 for opposites.
_CANCELLING_RATIO = 0.5

# What makes a file a recording.
_SOUND = "aac ac3 aif aifc aiff amr au awb caf eac3 flac m4a m4b m4r mka mp2 mp3 mpga oga ogg opus snd sph wma wv"
_WAVE = "bwf rf64 w64 wav wave"
_VIDEO = "3g2 3ga 3gp 3gpp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv qta ts weba webm wmv"
SUFFIXES = frozenset(f".{name}" for name in f"{_SOUND} {_WAVE} {_VIDEO}".split())

# Photographs in HEIF, AVIF and Canon's raw format begin as an MP4 file does.
_SIGNATURE = re.compile(
    rb"(RIFF|RF64)....WAVE|FORM....AIF|fLaC|OggS|caff\0|#!AMR|ID3[\2-\4]\0|\x1a\x45\xdf\xa3"
    rb"|....ftyp(?!he|mif|msf|avi|crx)",
    re.DOTALL,
)
_BACKUPS_AND_UNFINISHED = (".bak", ".old", ".orig", "~", ".tmp", ".part", ".crdownload")
_SYSTEM_FILE = re.compile(
    r"\..*|~\$.*|.*:Zone\.Identifier|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|@eaDir"
    r"|System Volume Information|lost\+found",
    re.DOTALL | re.IGNORECASE,
)


class Span(NamedTuple):
    """A stretch of a recording, in seconds."""

    start: float
    end: float


def decode(source: Path | bytes, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return all the samples of a clip, as mono float32.

    Raises UnusableAudioError for a clip that is corrupt, empty, silent, too short or too long.
    """
    return Stream(source, rate, MAX_SECONDS).read_all()


def declared_seconds(source: Path | bytes) -> float:
    """Return a file's length without decoding it, from its header or else its packets. It is 0 if it doesn't open."""
    try:
        with open_track(source) as track:
            return track.declared_seconds or track.count_seconds()
    except UnusableAudioError:
        return 0


class Stream:
    """A file's sound, decoded as it is iterated, in blocks of a few seconds.

    Attributes:
        rate: The sample rate of the blocks.
        seconds: How much has been decoded. Once the stream has been read, this is the file's length.
        source_rate, codec: Those of the file. They are known once reading has begun.
    """

    def __init__(self, source: Path | bytes, rate: int = SAMPLE_RATE, max_seconds: float = np.inf) -> None:
        self.source = source
        self.rate = rate
        self.seconds = 0.0
        self.source_rate = 0
        self.codec = ""
        self._max_seconds = max_seconds
        self._digest = hashlib.sha256()

    @property
    def digest(self) -> str:
        """The digest of the sound read so far. It is taken before resampling, so a WAV file and its FLAC share it."""
        return self._digest.hexdigest()

    def __iter__(self) -> Iterator[np.ndarray]:
        pieces = []
        count = 0
        for frame in self._resample():
            pieces.append(frame.to_ndarray()[0])
            count += frame.samples
            if count >= _SECONDS_PER_BLOCK * self.rate:
                allow_interruption()
                yield _clip_to_full_scale(np.concatenate(pieces))
                pieces = []
                count = 0
        if pieces:
            yield _clip_to_full_scale(np.concatenate(pieces))

    def read_all(self) -> np.ndarray:
        """Return all the samples. Raises UnusableAudioError if they are silent or too few."""
        samples = np.concatenate(list(self))
        check_audible(samples, self.seconds)
        return samples

    def excerpts(self, spans: Iterable[Span]) -> Iterator[tuple[Span, np.ndarray]]:
        """Yield each span with its samples, in order of time, while holding little more than one span in memory.

        A span that ends far past the end of the recording gets no samples.
        """
        blocks = iter(self)
        buffer = np.empty(0, np.float32)
        buffer_start = 0
        for span in sorted(spans):
            first = round(span.start * self.rate)
            last = round(span.end * self.rate)
            _check_not_too_long(span.end - span.start, MAX_SECONDS)

            while buffer_start + len(buffer) < last:
                block = next(blocks, None)
                if block is None:
                    break
                dropped = min(first - buffer_start, len(buffer))
                buffer = np.concatenate([buffer[dropped:], block])
                buffer_start += dropped

            if last > buffer_start + len(buffer) + _MAX_SECONDS_PAST_END * self.rate:
                yield span, buffer[:0]
            else:
                yield span, buffer[first - buffer_start : last - buffer_start]

        for _ in blocks:  # the digest and the length cover the whole file
            pass

    def _resample(self) -> Iterator[av.AudioFrame]:
        """Yield the file's sound as mono frames at this stream's rate."""
        with open_track(self.source) as track:
            self.source_rate = track.rate
            self.codec = track.codec
            _check_not_too_long(track.declared_seconds, self._max_seconds)

            # A resampler takes one rate, layout and sample format, and these may change in the middle of a file.
            frame_format = attrgetter("sample_rate", "layout.name", "format.name")
            for (rate, _, _), frames in groupby(self._read_frames(track), frame_format):
                resampler = av.AudioResampler(format="flt", layout="mono", rate=self.rate)
                for mono in _mix_to_mono(self._gather_frames(frames), rate):
                    self._digest.update(mono.tobytes())
                    for start in range(0, len(mono), rate):
                        second = av.AudioFrame.from_ndarray(mono[np.newaxis, start : start + rate], "flt", "mono")
                        second.sample_rate = rate
                        yield from resampler.resample(second)
                yield from resampler.resample(None)

        if not self.seconds:
            raise UnusableAudioError("empty: it has no samples")
        _check_not_too_short(self.seconds)

    def _read_frames(self, track: Track) -> Iterator[av.AudioFrame]:
        return track.frames()

    def _gather_frames(self, frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
        """Gather frames of one format into long matrices, with a column for each channel."""
        to_float = av.AudioResampler(format="flt")
        pending = []
        count = 0
        for decoded in frames:
            for frame in to_float.resample(decoded):
                self.seconds += frame.samples / frame.sample_rate
                _check_not_too_long(self.seconds, self._max_seconds)
                pending.append(frame.to_ndarray().reshape(frame.samples, -1))
                count += pending[-1].size
                if count >= _SAMPLES_MIXED_AT_ONCE:
                    stretch = np.concatenate(pending)
                    pending.clear()
                    count = 0
                    yield stretch
        if pending:
            stretch = np.concatenate(pending)
            pending.clear()  # or the frames would stay in memory beside the stretch
            yield stretch


class Excerpt(Stream):
    """One span of a recording, which is reached by seeking. `file_seconds` is the length of the whole recording."""

    def __init__(self, source: Path, span: Span, file_seconds: float) -> None:
        super().__init__(source)
        self.span = span
        self._file_seconds = file_seconds
        self._first_frame_time = span.start

    def __iter__(self) -> Iterator[np.ndarray]:
        position = 0
        for block in super().__iter__():
            first, last = (max(0, round((time - self._first_frame_time) * self.rate) - position) for time in self.span)
            position += len(block)
            if first < min(last, len(block)):
                yield block[first:last]

    def _read_frames(self, track: Track) -> Iterator[av.AudioFrame]:
        for time, frame in track.frames_from(self.span.start, self._file_seconds):
            if time >= self.span.end:
                return
            if time + frame.samples / frame.sample_rate > self.span.start:
                self._first_frame_time = min(self._first_frame_time, time)
                yield frame


def rechunk(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Yield the same samples in pieces of this size. The last piece may be shorter."""
    buffer = np.empty(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > size:
            yield buffer[:size]
            buffer = buffer[size:]
    yield buffer


def check_audible(samples: np.ndarray, seconds: float) -> None:
    """Raise UnusableAudioError for a clip that is too short or silent."""
    _check_not_too_short(seconds)
    # The ends are ignored, because resampling a constant offset rings there.
    if np.ptp(samples[32:-32]) < 2 * SILENCE:
        raise UnusableAudioError("silent: it never rises above -72 dBFS")


def _mix_to_mono(stretches: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """Yield the mean of each stretch's channels or, where they cancel each other, the loudest channel alone."""
    chosen_channel = None
    for number, channels in enumerate(stretches):
        n_channels = channels.shape[1]
        with np.errstate(all="ignore"):  # samples that aren't numbers are refused later
            mean = channels.mean(axis=1)
            # The last moment of a long recording is too little to judge by, and is mixed like what came before.
            if n_channels > 1 and (number == 0 or len(mean) >= rate):
                powers = np.array([channel.var() for channel in channels.T])
                cancelling = n_channels**2 * mean.var() < _CANCELLING_RATIO * powers.sum()
                if not cancelling:
                    chosen_channel = None
                elif chosen_channel is None or powers[chosen_channel] < powers.max() / 2:
                    # Only a much louder channel takes over, as a change between equals would only click.
                    chosen_channel = int(powers.argmax())
        yield mean if chosen_channel is None else np.ascontiguousarray(channels[:, chosen_channel])


def _check_not_too_long(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise TooLongError(f"too long: the limit is {max_seconds // 60:.0f} minutes")


def _check_not_too_short(seconds: float) -> None:
    if seconds < MIN_SECONDS:
        raise UnusableAudioError(f"too short: {seconds * 1000:.0f} ms, and {MIN_SECONDS * 1000:.0f} ms are needed")


def _clip_to_full_scale(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise UnusableAudioError("corrupt: some samples are not numbers")
    return np.clip(samples, -1, _FULL_SCALE)


# Finding the recordings in a folder


def find_audio(folder: Path) -> list[Path]:
    """Return a folder's recordings at any depth, known by their extension or else by their first bytes."""
    return [file for file in walk_files(folder) if _is_audio(file)]


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, without what operating systems and archivers leave behind."""
    for entry in sorted(folder.iterdir()):
        if _SYSTEM_FILE.fullmatch(entry.name):
            continue
        if not entry.is_dir():
            yield entry
        elif not _links_to_an_ancestor(entry):
            yield from walk_files(entry)


def _links_to_an_ancestor(folder: Path) -> bool:
    return folder.resolve() in {ancestor.resolve() for ancestor in folder.parents}


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.name.lower().endswith(_BACKUPS_AND_UNFINISHED) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except OSError:
        return False
