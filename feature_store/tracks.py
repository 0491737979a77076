"""Opens a file's sound track with FFmpeg, at its original rate and with all its channels, and detects damage.

FFmpeg reads as much as the header declares or as the file holds, whichever is less, and says nothing if they differ.
So this module compares the two itself.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

import av
from av.container import InputContainer

from feature_store.errors import UnusableAudioError

_Packet: TypeAlias = "av.Packet[av.AudioStream]"

# Bare runs of frames, which may be joined or cut anywhere, and whose length is only an estimate.
_UNINDEXED = ("mp3", "aac", "amr", "ac3", "eac3", "mpeg", "mpegts")
# FFmpeg can't be told to read past the size that these declare, as it can for WAV.
_SIZED = ("w64", "aiff", "caf", "au")
# FFmpeg also reads playlists, which would let a request to a served model open other files and addresses.
_CONTAINERS = (*_UNINDEXED, *_SIZED, "wav", "flac", "wv", "nistsphere", "ogg", "mov", "matroska", "asf", "avi", "flv")
_SAFE_OPTIONS = {"format_whitelist": ",".join(_CONTAINERS), "protocol_whitelist": "none"}

_TAG = re.compile(rb"ID3[\2-\4]|TAG|APETAGEX")
_TAG_OR_PADDING = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBEGIN|\0{4}|\xff{4}")
_ID3_SIZE = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")

_MAX_RATE = 1_000_000
_MAX_LAST_FRAME_BYTES = 8192
_MAX_STRAY_BYTES = 512
_MAX_CHUNKS_BEFORE_SAMPLES = 100
_MAX_CLOCK_ERROR_SECONDS = 0.5
_SECONDS_TO_SETTLE = 1
"""A decoder's first frames after a seek are wrong."""


@contextmanager
def open_track(source: Path | bytes) -> Iterator["Track"]:
    """Open a file's sound track. Whatever goes wrong with the file while it is open becomes an UnusableAudioError."""
    try:
        with _File(io.FileIO(source)) if isinstance(source, Path) else io.BytesIO(source) as file:
            _check_not_cut_off(file)
            stale_header = _has_stale_wav_header(file)
            options = dict(_SAFE_OPTIONS)
            if stale_header:
                options["ignore_length"] = "1"

            file.seek(0)
            with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
                yield Track(file, container, stale_header)
    except av.FFmpegError as error:
        raise UnusableAudioError(f"corrupt, or not a supported audio format ({error.strerror})") from error
    except OSError as error:
        raise UnusableAudioError(f"unreadable: {error.strerror}") from error


class Track:
    """The first sound track of an open file that has a decoder.

    Attributes:
        declared_seconds: The length in the header. It is 0 where the header doesn't say, or is known to be wrong.
    """

    def __init__(self, file: BinaryIO, container: InputContainer, stale_header: bool) -> None:
        if not container.streams.audio:
            raise UnusableAudioError("empty: it has no sound track")
        decodable = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not decodable:
            raise UnusableAudioError("corrupt, or not a supported audio format (its codec is unknown)")
        stream = decodable[0]

        self.rate = stream.sample_rate
        self.codec = stream.codec_context.name
        self.declared_seconds = 0.0 if stale_header else float((stream.duration or 0) * (stream.time_base or 0))
        self._file = file
        self._container = container
        self._stream = stream
        # Matroska, FLV and ASF declare when the last track of any kind ends, by a clock that runs on during a pause.
        self._uses_container_clock = stream.duration is None or container.format.name == "asf"
        self._clock = 0.0

    def count_seconds(self) -> float:
        """Return the length by the times of the packets. This reads the file, but doesn't decode it."""
        times = (packet.pts for packet in self._read_packets() if packet.pts is not None)
        first = next(times, 0)
        last = max(times, default=first)
        return float((last - first) * (self._stream.time_base or 0))

    def frames(self) -> Iterator[av.AudioFrame]:
        """Yield the decoded frames, whose rate and channels may change. Raises UnusableAudioError at missing sound."""
        container = self._container.format.name
        packets = self._read_packets()
        if container == "mp3":
            packets = _skip_id3_tags(packets)

        seconds = 0.0
        damaged_bytes = 0
        last_packet = None
        for packet in packets:
            if packet.size:
                last_packet = packet
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                if container not in _UNINDEXED:
                    raise
                if not _TAG_OR_PADDING.match(bytes(packet)):
                    damaged_bytes += packet.size
                frames = []

            # A broken frame at the very end is where the recording stopped. Anywhere else, sound is missing.
            may_be_the_end = seconds > 0 and not frames
            if damaged_bytes > (_MAX_LAST_FRAME_BYTES if may_be_the_end else 0):
                raise UnusableAudioError(f"corrupt: part of it is damaged, at {seconds:.2f} s")

            for frame in frames:
                if not 0 < frame.sample_rate <= _MAX_RATE:
                    raise UnusableAudioError(f"corrupt: it claims a sample rate of {frame.sample_rate:,} Hz")
                seconds += frame.samples / frame.sample_rate
                yield frame

        if container not in _UNINDEXED:
            self._check_complete(seconds, last_packet)

    def frames_from(self, start: float, file_seconds: float) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield each frame with its time, from a little before `start`. This seeks, and so checks for no damage.

        `file_seconds` is how much sound the file holds. If its clock says otherwise, as after a pause in recording,
        its times are of no use for seeking, and it is decoded from its beginning.
        """
        time_base = self._stream.time_base or 1
        origin = self._stream.start_time or 0
        clock_seconds = (self._container.duration or 0) / av.time_base
        has_pauses = self._uses_container_clock and abs(clock_seconds - file_seconds) > _MAX_CLOCK_ERROR_SECONDS
        time: float | None = 0.0
        if start > _SECONDS_TO_SETTLE and not has_pauses:
            self._container.seek(origin + int((start - _SECONDS_TO_SETTLE) / time_base), stream=self._stream)
            time = None

        for packet in self._read_packets():
            with suppress(av.FFmpegError):  # a tag, or a frame that needs those before it
                for frame in self._stream.decode(packet):
                    if time is None:
                        time = float(((frame.pts or 0) - origin) * time_base)
                    yield time, frame
                    time += frame.samples / frame.sample_rate

    def _read_packets(self) -> Iterator[_Packet]:
        try:
            for packet in self._container.demux():
                if self._uses_container_clock and packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._clock = max(self._clock, end)
                if packet.stream is self._stream:
                    yield cast(_Packet, packet)
        except IndexError:  # PyAV raises it at the end of a file in which a stream began midway
            return

    def _check_complete(self, seconds: float, last_packet: "_Packet | None") -> None:
        """Raise UnusableAudioError if the file holds less sound than it declares, or more."""
        if self._uses_container_clock:
            declared = (self._container.duration or 0) / av.time_base
            reached = max(seconds, self._clock)
        else:
            declared = self.declared_seconds
            reached = seconds
        if reached < 0.95 * declared - 0.15:
            raise UnusableAudioError(f"corrupt: cut off after {reached:.2f} of its {declared:.2f} s")

        is_sized_pcm = self._container.format.name in _SIZED and self.codec.startswith("pcm_")
        if not is_sized_pcm or last_packet is None or not last_packet.pos:
            return
        if _has_samples_from(self._file, last_packet.pos + last_packet.size):
            raise UnusableAudioError(f"corrupt: its header declares {seconds:.2f} s, and more sound follows")


class _File(io.BufferedReader):
    """A file whose `seek` returns -1 on failure, as C's does.

    A damaged header sends FFmpeg to impossible places, and PyAV prints any exception that is raised there.
    """

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


def _skip_id3_tags(packets: Iterable[_Packet]) -> Iterator[_Packet]:
    """Leave out the packets that lie inside an ID3 tag.

    FFmpeg finds frames in the cover picture of an MP3 that was joined to another, and would play them as noise.
    """
    tag_bytes_left = 0
    in_tag = False
    for packet in packets:
        content = bytes(packet)
        if tag_bytes_left <= 0 and _TAG_OR_PADDING.match(content):
            tag = _ID3_SIZE.search(content)
            if tag:
                size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))  # 7 bits to a byte
                tag_bytes_left = tag.end() + size

        # The last false frame reaches into the first true one, whose rest then comes without a frame's header.
        in_tag = tag_bytes_left > 0 or (in_tag and not _MP3_FRAME.match(content))
        if not in_tag or not content:
            yield packet
        tag_bytes_left -= len(content)


def _check_not_cut_off(file: BinaryIO) -> None:
    """Raise UnusableAudioError for an empty file, and for a WAV or AVI file that is shorter than it says."""
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise UnusableAudioError("empty: the file has no bytes")

    header = _read_at(file, 0, 8)
    declared = int.from_bytes(header[4:], "little") if header.startswith(b"RIFF") else 0
    # Recorders that stream declare 2 GiB or more.
    if size < 0.95 * declared < 0.9 * 2**31:
        raise UnusableAudioError(f"corrupt: cut off after {size:,} of its {declared + 8:,} bytes")


def _has_stale_wav_header(file: BinaryIO) -> bool:
    """Return whether this is a WAV file with more samples than it declares, as when a recorder loses power."""
    header = _read_at(file, 0, 36)
    if header[:4] not in (b"RIFF", b"RF64") or header[8:12] != b"WAVE":
        return False

    position = 12
    for _ in range(_MAX_CHUNKS_BEFORE_SAMPLES):
        chunk = _read_at(file, position, 8)
        size = int.from_bytes(chunk[4:], "little")
        if chunk.startswith(b"data"):
            if header[12:16] == b"ds64":  # RF64 keeps the true size there
                size = int.from_bytes(header[28:], "little")
            return _has_samples_from(file, position + 8 + size)
        position += 8 + size + size % 2
    return False


def _has_samples_from(file: BinaryIO, position: int) -> bool:
    """Return whether more follows this position than padding, tags and chunks. Raises if a second file does."""
    size = file.seek(0, io.SEEK_END)
    while position < size:
        block = _read_at(file, position, 2**16)
        unpadded = block.lstrip(b"\0")
        position += len(block) - len(unpadded)
        if unpadded or not block:
            break
    if size - position <= _MAX_STRAY_BYTES:
        return False

    start = _read_at(file, position, 8)
    if start.startswith((b"RIFF", b"RF64", b"FORM")):
        raise UnusableAudioError("corrupt: it is several files end to end. Join them with an audio editor")
    chunk_size = min(int.from_bytes(start[4:], "little"), int.from_bytes(start[4:], "big"))
    is_chunk = _CHUNK_NAME.match(start) and chunk_size <= size - position
    return not is_chunk and not _TAG.match(start)


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
