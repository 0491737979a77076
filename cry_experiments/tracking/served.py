"""What MLflow runs when it loads or serves a model: audio or a table in, answers out."""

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
from mlflow.environment_variables import MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT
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
MAX_RECORDING_SECONDS = 4 * 3600
_TIMES_REAL_TIME = 15
"""One core finds cries at about 120 times real time, and measures them at 30 (Whisper) to 100 (ComParE)."""
_MIN_SECONDS_PER_RECORDING = 1
"""What a shorter recording counts for, as each has a cost of its own."""


def _load_pyfunc(path: str) -> "ServedModel":
    """Return the model whose data is at `path`. MLflow calls this function by its name."""
    return ServedModel(read_pipeline(Path(path)))


class BadRequestError(MlflowException):
    """A mistake in a request, which MLflow's server answers with the status 400."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, BAD_REQUEST)
        self.cause = cause

    def serialize_as_json(self) -> str:
        """Return only the cause. MLflow's server puts the whole request, audio and all, in front of the message."""
        return json.dumps({"error_code": self.error_code, "message": self.cause})


class ServedModel:
    """A pipeline with the interface of MLflow's `python_function` models."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return an answer for each row, which holds a recording's bytes or a clip's features."""
        params = params or {}
        positive = params.get("positive") or None  # "" and 0 are the signature's defaults
        prevalence = params.get("prevalence") or None
        try:
            pipeline = self.pipeline.with_positive_class(positive, prevalence)
        except InputError as error:
            raise BadRequestError(str(error).replace("--", "the parameter ")) from error

        # The audio and its features last only as long as the request.
        with tempfile.TemporaryDirectory() as scratch:
            if pipeline.spec.takes_audio:
                manifest = self._save_recordings(model_input, Path(scratch))
            else:
                manifest = self._read_table(model_input)
            answers = pipeline.predict(manifest, FeatureStore(Path(scratch, "features")))

        table = answers.table
        errors = table["error"].dropna()
        if len(errors):
            culprit = "The audio in row" if pipeline.spec.takes_audio else "The row"
            raise BadRequestError(f"{culprit} {errors.index[0]} is {errors.iloc[0]}.")
        if self.pipeline.gives_timeline:
            table = table.assign(timeline=[json.dumps(answers.timeline_of(file)) for file in table["file"]])
        return _without_nan(table.drop(columns=["file", "error"]), pipeline.predictor.task)

    def _save_recordings(self, model_input: pd.DataFrame, folder: Path) -> Manifest:
        """Check a request's audio, write each recording to a file in `folder`, and return their manifest."""
        values = list(model_input.iloc[:, 0])
        _check_row_count(len(values))
        if not all(isinstance(value, bytes | bytearray | str) for value in values):
            raise BadRequestError("Each `audio` value must be a file's bytes, or those bytes in base64.")
        if sum(map(len, values)) > MAX_REQUEST_BYTES:
            raise BadRequestError(f"The audio in one request is limited to {MAX_REQUEST_BYTES // 2**20} MiB.")
        recordings = [_decode_bytes(value) for value in values]
        _check_total_duration(recordings)

        segmentation = self.pipeline.spec.segmentation
        seconds_per_clip = segmentation.hop or segmentation.window or np.inf
        max_seconds = min(MAX_RECORDING_SECONDS, MAX_REQUEST_CLIPS * seconds_per_clip)
        paths = []
        for row, recording in enumerate(recordings):
            if declared_seconds(recording) > max_seconds:
                raise BadRequestError(
                    f"The audio in row {row} lasts over {max_seconds / 60:.0f} minutes. Send it in parts."
                )
            path = folder / str(row)
            path.write_bytes(recording)
            paths.append(path)
        return Manifest(pd.DataFrame({"clip": [path.name for path in paths], "path": paths}))

    def _read_table(self, model_input: object) -> Manifest:
        names = self.pipeline.spec.names or []
        try:
            features = pd.DataFrame(model_input)[names].to_numpy(np.float32)
        except (KeyError, TypeError, ValueError) as error:
            raise BadRequestError(f"{NO_AUDIO} Give it numbers in the columns {abbreviate(names)}.") from error
        _check_row_count(len(features))
        rows = range(len(features))
        clips = pd.DataFrame({"clip": [str(row) for row in rows], "position": rows, "row_name": ""})
        return Manifest(clips, kind="table", features=features, feature_names=names)


def _check_row_count(rows: int) -> None:
    if not 1 <= rows <= MAX_REQUEST_CLIPS:
        raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} clips, and this one {rows:,}.")


def _check_total_duration(recordings: Iterable[bytes]) -> None:
    """Refuse more audio than can be answered before MLflow's server gives up. Outside a server there is no limit."""
    if not MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT.is_set():
        return
    timeout = MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT.get()
    max_seconds = timeout * _TIMES_REAL_TIME
    seconds_left = max_seconds
    for recording in recordings:
        seconds_left -= max(_measure_seconds(recording, stop_after=seconds_left), _MIN_SECONDS_PER_RECORDING)
        if seconds_left < 0:
            raise BadRequestError(
                f"This server gives a request {timeout} s, which is enough for {max_seconds / 60:.3g} minutes of "
                "audio. Send it in parts, or start `mlflow models serve` with a longer --timeout."
            )


def _measure_seconds(recording: bytes, stop_after: float) -> float:
    stream = Stream(recording)
    with suppress(InputError):  # extraction meets the fault again, and names its row
        for _ in stream:
            if stream.seconds > stop_after:
                break
    return stream.seconds


def _decode_bytes(value: bytes | bytearray | str) -> bytes:
    """Return a file's bytes, given in base64, as a browser's `data:` address, or as they are."""
    content = value.encode() if isinstance(value, str) else bytes(value)
    content = re.sub(rb"\Adata:.{0,200}?;base64,", b"", content)
    try:
        return base64.b64decode(content.translate(None, b"\r\n"), validate=True)
    except binascii.Error:  # no audio file is itself valid base64
        return content


def _without_nan(answers: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Replace NaN, which JSON lacks. Without a cry, the probabilities are 0, and a numeric label is null."""
    answers = answers.fillna(dict.fromkeys(task.columns, 0))
    if not task.classes:
        answers["label"] = pd.to_numeric(answers["label"], errors="coerce")
    incomplete = answers.loc[:, answers.isna().any()]
    return answers.assign(**incomplete.astype(object).where(incomplete.notna(), None))
