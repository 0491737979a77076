"""Sending a sound to the page, in the forms that it plays and draws."""

import io
import json
import math
import secrets
import wave
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feature_store.audio import SAMPLE_RATE
from feature_store.spectra import log_mel

_WINDOW_SAMPLES = 512
_MIN_HOP_SAMPLES = 96
_MEL_BANDS = 96
_RANGE_DB = 65
_MAX_COLUMNS = 16_000
"""Some browsers draw nothing on a wider canvas."""


@dataclass(frozen=True)
class AudioResponse:
    """What the page is told about one recording or clip."""

    facts: Mapping[str, Any]
    """All but the sound, as JSON."""
    samples: np.ndarray | None = None
    """None if there is nothing to play."""
    cries: Sequence[Sequence[float]] = ()
    """The start and the end of each cry, in seconds."""

    def as_form(self) -> tuple[bytes, str]:
        """Return a body that a browser's `Response.formData()` reads, and its media type."""
        facts = dict(self.facts)
        files = {}
        if self.samples is not None:
            facts["seconds"] = len(self.samples) / SAMPLE_RATE
            facts["cries"] = np.reshape(self.cries, (-1, 2)).tolist()
            facts["bands"] = _MEL_BANDS
            files = {"sound": _encode_wav(self.samples), "spectrogram": _encode_spectrogram(self.samples)}
        return _encode_form({"facts": json.dumps(facts, allow_nan=False).encode(), **files})


def _encode_form(files: Mapping[str, bytes]) -> tuple[bytes, str]:
    boundary = secrets.token_hex()
    pieces = []
    for name, content in files.items():
        header = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'
        pieces += [header.encode(), content, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return b"".join(pieces), f"multipart/form-data; boundary={boundary}"


def _encode_wav(samples: np.ndarray) -> bytes:
    """Return a WAV file. Every browser plays it and can seek in it, unlike phones' formats and the browser's own."""
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(SAMPLE_RATE)
        file.writeframes((samples * 32767).astype(np.int16).tobytes())
    return content.getvalue()


def _encode_spectrogram(samples: np.ndarray) -> bytes:
    """Return a byte for each band and frame, row by row from the highest band."""
    hop = max(_MIN_HOP_SAMPLES, math.ceil(len(samples) / _MAX_COLUMNS))
    decibels = log_mel(samples, SAMPLE_RATE, _WINDOW_SAMPLES, hop, _MEL_BANDS)
    shades = ((decibels - decibels.max()) / _RANGE_DB + 1).clip(0, 1)
    return (255 * shades.T[::-1]).astype(np.uint8).tobytes()
