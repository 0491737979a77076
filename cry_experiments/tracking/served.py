"""What MLflow runs when it loads or serves a model: audio in, probabilities out."""

import base64
import binascii
import json
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from cry_experiments.corpus.table_features import NO_AUDIO, TABLE
from cry_experiments.text import some
from cry_experiments.training.classifier import Classifier

MAX_REQUEST_BYTES = 256 * 2**20
MAX_REQUEST_CLIPS = 10_000


class BadRequestError(MlflowException):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, BAD_REQUEST)
        self.cause = cause

    def serialize_as_json(self) -> str:
        """MLflow's server puts the whole request, audio and all, in front of the message."""
        return json.dumps({"error_code": self.error_code, "message": self.cause})


class ServedModel:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        if self.classifier.feature_set == TABLE:
            return self.classifier.classify(self._features(model_input))
        clips = list(model_input.iloc[:, 0])
        if not 1 <= len(clips) <= MAX_REQUEST_CLIPS:
            raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} clips, and this one {len(clips):,}.")
        if not all(isinstance(clip, bytes | bytearray | str) for clip in clips):
            raise BadRequestError("Each `audio` value must be a file's bytes, or those bytes in base64.")
        if sum(map(len, clips)) > MAX_REQUEST_BYTES:
            raise BadRequestError(f"The audio in one request is limited to {MAX_REQUEST_BYTES // 2**20} MiB.")
        return self.classifier.classify(np.concatenate([self._measure(row, clip) for row, clip in enumerate(clips)]))

    def _features(self, model_input: object) -> np.ndarray:
        try:
            features = pd.DataFrame(model_input)[self.classifier.feature_names].to_numpy(np.float32, copy=True)
        except (KeyError, TypeError, ValueError) as error:
            columns = some(self.classifier.feature_names)
            raise BadRequestError(f"{NO_AUDIO} Give it numbers in the columns {columns}.") from error
        if not 1 <= len(features) <= MAX_REQUEST_CLIPS:
            raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} rows, and this one {len(features):,}.")
        features[~np.isfinite(features)] = np.nan
        if np.isnan(features).all(axis=1).any():
            raise BadRequestError("A row has no values.")
        return features

    def _measure(self, row: int, clip: bytes | bytearray | str) -> np.ndarray:
        found = self.classifier.extractors.measure(_file_bytes(clip))
        if found.unusable:
            raise BadRequestError(f"The audio in row {row} is {found.unusable[0]}.")
        return found.values


def _file_bytes(clip: bytes | bytearray | str) -> bytes:
    """MLflow undoes base64 for some forms of request and not for others. No audio file is itself valid base64."""
    encoded = clip.encode() if isinstance(clip, str) else bytes(clip)
    try:
        return base64.b64decode(encoded.translate(None, b"\r\n"), validate=True)
    except binascii.Error:
        return encoded


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Classifier.load(Path(path)))
