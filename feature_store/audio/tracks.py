"""A file's sound track as FFmpeg decodes it, at its own rate and with all of its channels."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.container import InputContainer

from feature_store.errors import UnusableAudioError

# Bare runs of frames, which may be joined or cut anywhere, and whose length is only an estimate.
_UNINDEXED = ("mp3", "aac", "amr", "ac3", "eac3", "mpeg", "mpegts")
# FFmpeg can't be told to read past the size that these declare, as it can for WAV.
_SIZED = ("w64", "aiff", "caf", "au")
# FFmpeg also reads playlists, which would let a request to a served model open other files and addresses.
_CONTAINERS = (*_UNINDEXED, *_SIZED, "wav", "flac", "wv", "nistsphere", "ogg", "mov", "matroska", "asf", "avi", "flv")
_NOTHING_BUT_THE_FILE = {"format_whitelist": ",".join(_CONTAINERS), "protocol_whitelist": "none"}
_TAG_OR_PADDING = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBEGIN|\0{4}|\xff{4}")
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_ID3_SIZE = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_MOST_BYTES_OF_A_LAST_FRAME = 8192
_HIGHEST_RATE = 1_000_000


class Track:
    """The first sound track of an open file that has a decoder."""

    def __init__(self, file: BinaryIO, container: InputContainer, stale_header: bool) -> None:
        if not container.streams.audio:
            raise UnusableAudioError("empty: it has no sound track")
        stream = next((each for each in container.streams.audio if each.codec_context is not None), None)
        if stream is None:
            raise UnusableAudioError("corrupt, or not a supported audio format (its codec is unknown)")
        self._file, self._container, self._stream = file, container, stream
        self.rate, self.codec = stream.sample_rate, stream.codec_context.name
        self.declared_seconds = 0.0 if stale_header else float((stream.duration or 0) * (stream.time_base or 0))
        """0 where the header doesn't say, or is known to be wrong."""
        # Matroska, FLV and ASF declare when the last track of any kind ends, by a clock that runs on during a pause.
        self._timed_as_a_whole, self._clock = stream.duration is None or container.format.name == "asf", 0.0

    def count_seconds(self) -> float:
        """The length by the times of its packets, for which the file is read but not decoded."""
        times = (packet.pts for packet in self._packets() if packet.pts is not None)
        first = next(times, 0)
        return float((max(times, default=first) - first) * (self._stream.time_base or 0))

    def frames(self) -> Iterator[av.AudioFrame]:
        """Raises UnusableAudioError where sound is missing. The rate and the channels may change between frames."""
        container = self._container.format.name
        seconds, damaged_bytes, last = 0.0, 0, None
        for packet in _outside_id3_tags(self._packets()) if container == "mp3" else self._packets():
            last = packet if packet.size else last
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                if container not in _UNINDEXED:
                    raise
                damaged_bytes += 0 if _TAG_OR_PADDING.match(bytes(packet)) else packet.size
                frames = []
            # A broken frame at the very end is where the recording stopped. Anywhere else, sound is missing.
            if damaged_bytes > (0 if frames or not seconds else _MOST_BYTES_OF_A_LAST_FRAME):
                raise UnusableAudioError(f"corrupt: part of it is damaged, at {seconds:.2f} s")
            for frame in frames:
                if not 0 < frame.sample_rate <= _HIGHEST_RATE:
                    raise UnusableAudioError(f"corrupt: it claims a sample rate of {frame.sample_rate:,} Hz")
                seconds += frame.samples / frame.sample_rate
                yield frame
        if container not in _UNINDEXED:
            self._require_all_of_it(seconds, last)

    def _packets(self) -> "Iterator[av.Packet[av.AudioStream]]":
        try:
            for packet in self._container.demux():
                if self._timed_as_a_whole and packet.pts is not None and packet.time_base:
                    self._clock = max(self._clock, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream:
                    yield cast("av.Packet[av.AudioStream]", packet)
        except IndexError:  # PyAV's, at the end of a file in which a stream began midway
            return

    def _require_all_of_it(self, seconds: float, last: "av.Packet[av.AudioStream] | None") -> None:
        container, declared, reached = self._container, self.declared_seconds, seconds
        if self._timed_as_a_whole:
            declared, reached = (container.duration or 0) / av.time_base, max(seconds, self._clock)
        if reached < 0.95 * declared - 0.15:
            raise UnusableAudioError(f"corrupt: cut off after {reached:.2f} of its {declared:.2f} s")
        sized = container.format.name in _SIZED and self.codec.startswith("pcm_")
        if sized and last is not None and last.pos and has_samples_from(self._file, last.pos + last.size):
            raise UnusableAudioError(f"corrupt: its header declares {seconds:.2f} s, and more sound follows")


class _File(io.BufferedReader):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Fails as C does. A damaged header sends FFmpeg to impossible places, and PyAV prints what is raised there."""
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


@contextmanager
def open_track(source: Path | bytes) -> Iterator[Track]:
    """Whatever goes wrong with the file while it is open becomes an UnusableAudioError."""
    try:
        with _File(io.FileIO(source)) if isinstance(source, Path) else io.BytesIO(source) as file:
            refuse_cut_off(file)
            stale_header = has_stale_wav_header(file)
            options = _NOTHING_BUT_THE_FILE | ({"ignore_length": "1"} if stale_header else {})
            file.seek(0)
            with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
                yield Track(file, container, stale_header)
    except av.FFmpegError as error:
        raise UnusableAudioError(f"corrupt, or not a supported audio format ({error.strerror})") from error
    except OSError as error:
        raise UnusableAudioError(f"unreadable: {error.strerror}") from error


def _outside_id3_tags(packets: "Iterable[av.Packet[av.AudioStream]]") -> "Iterator[av.Packet[av.AudioStream]]":
    """FFmpeg finds frames in the cover picture of an MP3 that was joined to another, and would play them as noise."""
    left_of_tag, in_tag = 0, False
    for packet in packets:
        content = bytes(packet)
        if left_of_tag <= 0 and _TAG_OR_PADDING.match(content) and (tag := _ID3_SIZE.search(content)):
            left_of_tag = tag.end() + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
        # The last false frame reaches into the first true one, whose rest then comes without a frame's header.
        in_tag = left_of_tag > 0 or (in_tag and not _MP3_FRAME.match(content))
        if not (in_tag and content):
            yield packet
        left_of_tag -= len(content)


_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAG = re.compile(rb"ID3[\2-\4]|TAG|APETAGEX")
_MOST_STRAY_BYTES = 512
_MOST_CHUNKS_BEFORE_SAMPLES = 100


def refuse_cut_off(file: BinaryIO) -> None:
    """Raises UnusableAudioError for an empty file, and for a WAV or AVI file that is shorter than it says."""
    if not (size := file.seek(0, io.SEEK_END)):
        raise UnusableAudioError("empty: the file has no bytes")
    header = _read(file, 0, 8)
    declared = int.from_bytes(header[4:], "little") if header.startswith(b"RIFF") else 0
    # Recorders that stream declare 2 GiB or more.
    if size < 0.95 * declared < 0.9 * 2**31:
        raise UnusableAudioError(f"corrupt: cut off after {size:,} of its {declared + 8:,} bytes")


def has_stale_wav_header(file: BinaryIO) -> bool:
    """Whether this is a WAV file with more samples than it declares, as a recorder leaves it when it loses power."""
    header = _read(file, 0, 36)
    if header[:4] not in (b"RIFF", b"RF64") or header[8:12] != b"WAVE":
        return False
    position = 12
    for _ in range(_MOST_CHUNKS_BEFORE_SAMPLES):
        chunk = _read(file, position, 8)
        size = int.from_bytes(chunk[4:], "little")
        if chunk.startswith(b"data"):
            size = int.from_bytes(header[28:], "little") if header[12:16] == b"ds64" else size
            return has_samples_from(file, position + 8 + size)
        position += 8 + size + size % 2
    return False


def has_samples_from(file: BinaryIO, position: int) -> bool:
    """Whether more follows this position than padding, tags and chunks. Raises if a second file does."""
    size = file.seek(0, io.SEEK_END)
    while position < size and (block := _read(file, position, 2**16)):
        position += len(block) - len(rest := block.lstrip(b"\0"))
        if rest:
            break
    if size - position <= _MOST_STRAY_BYTES:
        return False
    start = _read(file, position, 8)
    if start.startswith((b"RIFF", b"RF64", b"FORM")):
        raise UnusableAudioError("corrupt: it is several files end to end. Join them with an audio editor")
    chunk_size = min(int.from_bytes(start[4:], "little"), int.from_bytes(start[4:], "big"))
    return not (_TAG.match(start) or (_CHUNK_NAME.match(start) and chunk_size <= size - position))


def _read(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
