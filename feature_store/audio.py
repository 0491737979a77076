"""The one decoder: any supported file in, mono samples at one rate out."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from feature_store.errors import UnusableAudioError

SAMPLE_RATE = 16_000
MIN_SECONDS = 0.1
MAX_SECONDS = 3600
SILENCE = 10 ** (-72 / 20)
SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".3gp", ".caf", ".aif", ".aiff", ".amr"})

# FFmpeg also reads playlists, which would let a request to a served model open other files and addresses.
_CONTAINERS = "wav,w64,flac,ogg,mp3,mov,aac,caf,aiff,amr,matroska"
# These may only estimate their length, from the bit rate.
_ESTIMATED_LENGTH = frozenset({"mp3", "aac", "amr"})
# openSMILE wraps +1.0 round to -32,768.
_FULL_SCALE = 32767 / 32768


@dataclass(frozen=True)
class Audio:
    samples: np.ndarray
    digest: str
    """Of the sound before resampling, so a WAV file and its FLAC copy share it."""
    source_rate: int
    codec: str

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def loudness(self) -> float:
        """RMS level in dB below full scale."""
        return float(20 * np.log10(self.samples.std()))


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


def decode(source: Path | bytes) -> Audio:
    """Raises UnusableAudioError for a clip that is corrupt, empty, silent, too short or too long."""
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            _check_size(file.read(8), file.seek(0, io.SEEK_END))
            file.seek(0)
            with av.open(file, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore") as container:
                return _read(container)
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


def _read(container: InputContainer) -> Audio:
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        raise UnusableAudioError("corrupt: it has no audio stream")
    stream = container.streams.audio[0]
    declared = float((stream.duration or 0) * (stream.time_base or 0))
    _refuse_too_long(declared)

    digest = hashlib.sha256()
    to_float = av.AudioResampler(format="flt")
    to_rate = av.AudioResampler(format="flt", layout="mono", rate=SAMPLE_RATE)
    pieces: list[av.AudioFrame] = []
    seconds = 0.0
    for decoded in container.decode(stream):
        for frame in to_float.resample(decoded):
            mono = frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1)
            digest.update(mono.tobytes())
            mixed = av.AudioFrame.from_ndarray(mono[np.newaxis], format="flt", layout="mono")
            mixed.sample_rate = frame.sample_rate
            pieces += to_rate.resample(mixed)
            seconds += frame.samples / frame.sample_rate
            _refuse_too_long(seconds)
    pieces += to_rate.resample(None)

    if container.format.name not in _ESTIMATED_LENGTH and seconds < 0.95 * declared - 0.15:
        raise UnusableAudioError(f"corrupt: cut off after {seconds:.2f} of its {declared:.2f} s")
    if not seconds:
        raise UnusableAudioError("empty: it has no samples")
    if seconds < MIN_SECONDS:
        raise UnusableAudioError(f"too short: {seconds * 1000:.0f} ms, and {MIN_SECONDS * 1000:.0f} ms are needed")
    samples = np.concatenate([piece.to_ndarray()[0] for piece in pieces])
    return Audio(_within_full_scale(samples), digest.hexdigest(), stream.sample_rate, stream.codec_context.name)


def _refuse_too_long(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise UnusableAudioError(f"too long: the limit for a clip is {MAX_SECONDS // 60} minutes")


def _within_full_scale(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise UnusableAudioError("corrupt: some samples are not numbers")
    # The ends are ignored, because resampling a constant offset rings there.
    if np.ptp(samples[32:-32]) < 2 * SILENCE:
        raise UnusableAudioError("silent: it never rises above -72 dBFS")
    return np.clip(samples, -1, _FULL_SCALE)
