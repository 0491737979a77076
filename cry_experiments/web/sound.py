"""A sound in the forms that the page plays and draws."""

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

_WINDOW, _SHORTEST_HOP, _BANDS, _RANGE_DB = 512, 96, 96, 65
_MOST_COLUMNS = 16_000
"""Some browsers draw nothing on a wider canvas."""


@dataclass(frozen=True)
class AudioResponse:
    """What the page is told about one recording or clip."""

    facts: Mapping[str, Any]
    samples: np.ndarray | None = None
    cries: Sequence[Sequence[float]] = ()

    def as_form(self) -> tuple[bytes, str]:
        """Gives a body that a browser's `Response.formData()` reads, and its media type."""
        facts, files = dict(self.facts), {}
        if self.samples is not None:
            cries = np.reshape(self.cries, (-1, 2)).tolist()
            facts |= {"seconds": len(self.samples) / SAMPLE_RATE, "cries": cries, "bands": _BANDS}
            files = {"sound": _wav(self.samples), "spectrogram": _spectrogram(self.samples)}
        boundary, body = secrets.token_hex(), list[bytes]()
        for name, content in {"facts": json.dumps(facts, allow_nan=False).encode(), **files}.items():
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'
            body += [head.encode(), content, b"\r\n"]
        return b"".join([*body, f"--{boundary}--\r\n".encode()]), f"multipart/form-data; boundary={boundary}"


def _wav(samples: np.ndarray) -> bytes:
    """Every browser plays this and can seek in it, which is true neither of phones' formats nor of its own."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
        file.writeframes((samples * 32767).astype(np.int16).tobytes())
    return content.getvalue()


def _spectrogram(samples: np.ndarray) -> bytes:
    """Gives a byte for each band and moment, row by row from the highest band."""
    decibels = log_mel(
        samples, SAMPLE_RATE, _WINDOW, max(_SHORTEST_HOP, math.ceil(len(samples) / _MOST_COLUMNS)), _BANDS
    )
    shades = ((decibels - decibels.max()) / _RANGE_DB + 1).clip(0, 1)
    return (255 * shades.T[::-1]).astype(np.uint8).tobytes()
