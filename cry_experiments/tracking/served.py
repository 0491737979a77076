"""What MLflow runs when it loads or serves a model: audio in, probabilities out."""

import base64
import binascii
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from cry_experiments.data.segmentation import is_long, segmenter_of
from cry_experiments.data.table_features import NO_AUDIO, TABLE
from cry_experiments.pipeline.answers import described, overall
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.text import some
from cry_experiments.tracking.request_limit import too_much_audio
from feature_store.audio import Stream
from feature_store.errors import InputError
from feature_store.feature_set import FeatureSet
from feature_store.segmenters import Segmenter

MAX_REQUEST_BYTES = 256 * 2**20
MAX_REQUEST_CLIPS = 10_000
MAX_REQUEST_SECONDS = 4 * 3600
"""Of a recording that the model cuts."""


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

    @cached_property
    def _extractors(self) -> FeatureSet:
        return cast(FeatureSet, self.pipeline.extractors)

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        if self.pipeline.feature_set == TABLE:
            return self.pipeline.classify(self._features(model_input))
        clips = list(model_input.iloc[:, 0])
        if not 1 <= len(clips) <= MAX_REQUEST_CLIPS:
            raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} clips, and this one {len(clips):,}.")
        if not all(isinstance(clip, bytes | bytearray | str) for clip in clips):
            raise BadRequestError("Each `audio` value must be a file's bytes, or those bytes in base64.")
        if sum(map(len, clips)) > MAX_REQUEST_BYTES:
            raise BadRequestError(f"The audio in one request is limited to {MAX_REQUEST_BYTES // 2**20} MiB.")
        recordings = list(enumerate(map(_file_bytes, clips)))
        if reason := too_much_audio(audio for _, audio in recordings):
            raise BadRequestError(reason)
        if segmenter := segmenter_of(self.pipeline.segmentation):
            return pd.DataFrame([self._with_timeline(*recording, segmenter) for recording in recordings]).fillna(0)
        return self.pipeline.classify(np.concatenate([self._measure(*recording) for recording in recordings]))

    def _features(self, model_input: object) -> np.ndarray:
        try:
            features = pd.DataFrame(model_input)[self.pipeline.feature_names].to_numpy(np.float32, copy=True)
        except (KeyError, TypeError, ValueError) as error:
            columns = some(self.pipeline.feature_names)
            raise BadRequestError(f"{NO_AUDIO} Give it numbers in the columns {columns}.") from error
        if not 1 <= len(features) <= MAX_REQUEST_CLIPS:
            raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} rows, and this one {len(features):,}.")
        features[~np.isfinite(features)] = np.nan
        if np.isnan(features).all(axis=1).any():
            raise BadRequestError("A row has no values.")
        return features

    def _measure(self, row: int, audio: bytes) -> np.ndarray:
        if self.pipeline.segmentation.segment == "given" and is_long(audio):
            raise BadRequestError(f"The audio in row {row} lasts over a minute. This model takes single segments.")
        found = self._extractors.measure(audio)
        if found.unusable:
            raise BadRequestError(f"The audio in row {row} is {found.unusable[0]}.")
        return found.values

    def _with_timeline(self, row: int, audio: bytes, segmenter: Segmenter) -> dict[str, Any]:
        try:
            spans = segmenter.segments(segmenter.find(Stream(audio, longest=MAX_REQUEST_SECONDS)))
        except InputError as error:
            raise BadRequestError(f"The audio in row {row} is {error}.") from error
        if len(spans) > MAX_REQUEST_CLIPS:
            raise BadRequestError(f"The audio in row {row} has over {MAX_REQUEST_CLIPS:,} segments. Send it in parts.")
        values = np.empty(0)
        if spans:
            found = self._extractors.measure(audio, spans)
            if not found.recordings:
                raise BadRequestError(f"The audio in row {row} is {found.unusable[0]}.")
            spans, values = [span for place, span in enumerate(spans) if place not in found.unusable], found.values
        timeline = pd.DataFrame(spans, columns=["start", "end"]).join(self.pipeline.classify(values))
        answer = overall(timeline, self.pipeline.predictor.classes)
        return answer | {"timeline": json.dumps(list(map(described, timeline.to_dict("records"))))}


def _file_bytes(clip: bytes | bytearray | str) -> bytes:
    """From base64, a browser's `data:` address, or the bytes themselves. No audio file is itself valid base64."""
    encoded = clip.encode() if isinstance(clip, str) else bytes(clip)
    encoded = re.sub(rb"\Adata:.{0,200}?;base64,", b"", encoded)
    try:
        return base64.b64decode(encoded.translate(None, b"\r\n"), validate=True)
    except binascii.Error:
        return encoded


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Pipeline.load(Path(path)))
