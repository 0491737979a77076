"""Holds the sizes in a header against the file, which FFmpeg doesn't: it reads whichever is less, without a word."""

import io
import re
from typing import BinaryIO

from feature_store.errors import UnusableAudioError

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
