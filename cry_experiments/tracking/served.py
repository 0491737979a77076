"""What MLflow runs when it loads or serves a model: audio in, probabilities out."""

import base64
import binascii
import json
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from cry_experiments.training.classifier import Classifier
from feature_store.errors import InputError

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
        clips = list(model_input.iloc[:, 0])
        if not 1 <= len(clips) <= MAX_REQUEST_CLIPS:
            raise BadRequestError(f"A request holds 1 to {MAX_REQUEST_CLIPS:,} clips, and this one {len(clips):,}.")
        if not all(isinstance(clip, bytes | bytearray | str) for clip in clips):
            raise BadRequestError("Each `audio` value must be a file's bytes, or those bytes in base64.")
        if sum(map(len, clips)) > MAX_REQUEST_BYTES:
            raise BadRequestError(f"The audio in one request is limited to {MAX_REQUEST_BYTES // 2**20} MiB.")
        return self.classifier.classify(np.stack([self._measure(row, clip) for row, clip in enumerate(clips)]))

    def _measure(self, row: int, clip: bytes | bytearray | str) -> np.ndarray:
        try:
            return self.classifier.measure(_file_bytes(clip))
        except InputError as error:
            raise BadRequestError(f"The audio in row {row} is {error}.") from error


def _file_bytes(clip: bytes | bytearray | str) -> bytes:
    """MLflow undoes base64 for some forms of request and not for others. No audio file is itself valid base64."""
    encoded = clip.encode() if isinstance(clip, str) else bytes(clip)
    try:
        return base64.b64decode(encoded.translate(None, b"\r\n"), validate=True)
    except binascii.Error:
        return encoded


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Classifier.load(Path(path)))
