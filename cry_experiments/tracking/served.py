"""What MLflow runs when it loads or serves a model: audio in, probabilities out."""

import base64
import binascii
import json
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.environment_variables import MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT as TIMEOUT
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from cry_experiments.common.text import abbreviate
from cry_experiments.data.feature_spec import NO_AUDIO
from cry_experiments.data.manifest import Manifest
from cry_experiments.evaluation.task import Task
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.storage import read_pipeline
from feature_store.audio import Stream, declared_seconds
from feature_store.errors import InputError
from feature_store.store import FeatureStore

MAX_REQUEST_BYTES = 256 * 2**20
MAX_REQUEST_CLIPS = 10_000
MAX_REQUEST_SECONDS = 4 * 3600
"""Of one recording."""


class BadRequestError(MlflowException):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, BAD_REQUEST)
        self.cause = cause

    def serialize_as_json(self) -> str:
        """MLflow's server puts the whole request, audio and all, in front of the message."""
        return json.dumps({"error_code": self.error_code, "message": self.cause})


class ServedModel:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            pipeline = self.pipeline.with_positive_class(
                *((params or {}).get(key) or None for key in ("positive", "prevalence"))
            )
        except InputError as error:
            raise BadRequestError(str(error).replace("--", "the parameter ")) from error
        # The audio and its features last only as long as the request.
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            manifest = self._audio(model_input, folder) if self.pipeline.spec.takes_audio else self._table(model_input)
            answers = pipeline.predict(manifest, FeatureStore(folder / "features"))
        table = answers.table
        for row, reason in table["error"].dropna().items():
            raise BadRequestError(f"The {'audio in ' * (manifest.kind == 'audio')}row {row} is {reason}.")
        if self.pipeline.gives_timeline:
            table = table.assign(timeline=[json.dumps(answers.timeline_of(file)) for file in table["file"]])
        return _without_nan(table.drop(columns=["file", "error"]), pipeline.predictor.task)

    def _audio(self, model_input: pd.DataFrame, folder: Path) -> Manifest:
        clips = list(model_input.iloc[:, 0])
        _check_rows(len(clips))
        if not all(isinstance(clip, bytes | bytearray | str) for clip in clips):
            raise BadRequestError("Each `audio` value must be a file's bytes, or those bytes in base64.")
        if sum(map(len, clips)) > MAX_REQUEST_BYTES:
            raise BadRequestError(f"The audio in one request is limited to {MAX_REQUEST_BYTES // 2**20} MiB.")
        recordings = list(map(_file_bytes, clips))
        if reason := too_much_audio(recordings):
            raise BadRequestError(reason)
        segmentation = self.pipeline.spec.segmentation
        longest = min(MAX_REQUEST_SECONDS, MAX_REQUEST_CLIPS * (segmentation.hop or segmentation.window or np.inf))
        paths = [folder / str(row) for row in range(len(recordings))]
        for row, audio in enumerate(recordings):
            if declared_seconds(audio) > longest:
                raise BadRequestError(
                    f"The audio in row {row} lasts over {longest / 60:.0f} minutes. Send it in parts."
                )
            paths[row].write_bytes(audio)
        return Manifest(pd.DataFrame({"clip": [path.name for path in paths], "path": paths}))

    def _table(self, model_input: object) -> Manifest:
        names = self.pipeline.spec.names or []
        try:
            features = pd.DataFrame(model_input)[names].to_numpy(np.float32)
        except (KeyError, TypeError, ValueError) as error:
            raise BadRequestError(f"{NO_AUDIO} Give it numbers in the columns {abbreviate(names)}.") from error
        _check_rows(len(features))
        clips = pd.DataFrame({"clip": map(str, range(len(features))), "position": range(len(features)), "row_name": ""})
        return Manifest(clips, kind="table", features=features, feature_names=names)


def _without_nan(answers: pd.DataFrame, task: Task) -> pd.DataFrame:
    """JSON has no NaN. Without a cry, the probabilities are 0, and a numeric label is null."""
    answers = answers.fillna(dict.fromkeys(task.columns, 0))
    if not task.classes:
        answers["label"] = pd.to_numeric(answers["label"], errors="coerce")
    lacking = answers.loc[:, answers.isna().any()]
    return answers.assign(**lacking.astype(object).where(lacking.notna(), None))


def _check_rows(rows: int) -> None:
    if not 1 <= rows <= MAX_REQUEST_CLIPS:
        raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} clips, and this one {rows:,}.")


def _file_bytes(clip: bytes | bytearray | str) -> bytes:
    """From base64, a browser's `data:` address, or the bytes themselves. No audio file is itself valid base64."""
    encoded = clip.encode() if isinstance(clip, str) else bytes(clip)
    encoded = re.sub(rb"\Adata:.{0,200}?;base64,", b"", encoded)
    try:
        return base64.b64decode(encoded.translate(None, b"\r\n"), validate=True)
    except binascii.Error:
        return encoded


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(read_pipeline(Path(path)))


_TIMES_REAL_TIME = 15
"""One core finds cries at about 120 times real time, and measures them at 30 (Whisper) to 100 (ComParE)."""
_LEAST_SECONDS = 1
"""What a shorter clip counts for, as each has a cost of its own."""


def too_much_audio(recordings: Iterable[bytes]) -> str | None:
    """Returns the reason to refuse these files, if there is one. Outside a server there is none."""
    if not TIMEOUT.is_set():
        return None
    left = limit = TIMEOUT.get() * _TIMES_REAL_TIME
    for audio in recordings:
        stream = Stream(audio)
        with suppress(InputError):  # measuring meets it again, and names its row
            any(stream.seconds > left for _ in stream)
        if (left := left - max(stream.seconds, _LEAST_SECONDS)) < 0:
            return (
                f"This server gives a request {TIMEOUT.get()} s, which is enough for {limit / 60:.3g} minutes of "
                "audio. Send it in parts, or start `mlflow models serve` with a longer --timeout."
            )
    return None
