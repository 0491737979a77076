"""What the page plays: a sound in the forms that it plays and draws, and the audio of a run's errors."""

import io
import json
import math
import secrets
import wave
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.breakdowns import find_worst_errors
from cry_experiments.web.wording import in_plain_words
from feature_store.audio import SAMPLE_RATE, Span, Stream, decode
from feature_store.errors import UnusableAudioError
from feature_store.segmenters.cries import Cries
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


@dataclass(frozen=True)
class _Clip:
    """Where a clip's audio is. `stamp` tells whether its file has changed since it was verified."""

    path: Path
    span: Span | None
    stamp: tuple[int, int] | None


@dataclass(frozen=True)
class RunErrors:
    """The held-out clips that a run got wrong, the worst first."""

    description: Mapping[str, Any]
    """What the page is told of the run and its errors, as JSON."""
    clips: Mapping[int, _Clip]
    """The clips that can be played, by an error's number. The page asks by that alone, so it reaches no other file."""
    cry_finder: Cries

    @classmethod
    def of(cls, title: str, sentence: str, assessment: Assessment, verified: pd.DataFrame, cry_finder: Cries) -> Self:
        """Collect an assessment's errors. `verified` has the clips whose audio is known to be what the run scored."""
        held_out = assessment.by_clip.held_out
        errors = pd.concat([find_worst_errors(scores).assign(part=part) for part, scores in held_out.items()])
        severity = "probability" if assessment.task.classes else "error"
        errors = errors.sort_values(severity, key=abs, ascending=False, kind="stable", ignore_index=True)
        description = {
            "title": title,
            "sentence": sentence,
            "above_chance": assessment.verdict == "above_chance",
            "clips": sum(len(scores.predictions) for scores in held_out.values()),
            "errors": errors.reset_index(names="number").to_dict("records"),
        }

        by_name = {}
        for row in verified[verified["clip"].isin(errors["clip"])].to_dict("records"):
            by_name[row["clip"]] = _Clip(row["path"], row.get("span"), _read_stamp(row["path"]))
        by_number = {number: by_name[name] for number, name in errors["clip"].items() if name in by_name}
        return cls(description, by_number, cry_finder)

    def read_audio(self, number: int) -> AudioResponse:
        """Return the audio of one error with its cries, or the reason why it can't be played."""
        clip = self.clips.get(number)
        if clip is None or _read_stamp(clip.path) != clip.stamp:
            return AudioResponse({"problem": "Its audio is missing here, or is not the audio that was scored."})
        try:
            if clip.span:
                _, samples = next(Stream(clip.path).excerpts([clip.span]))
            else:
                samples = decode(clip.path)
        except UnusableAudioError as reason:
            return AudioResponse({"problem": f"Its audio is {in_plain_words(str(reason))}."})
        return AudioResponse({}, samples, self.cry_finder.find([samples]).tolist())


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


def _read_stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change, or None if it is missing."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
