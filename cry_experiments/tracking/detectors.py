"""Cry detectors that were fitted further, as artifacts of runs."""

import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException

from cry_experiments.tracking.artifacts import download
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.runs import Run
from feature_store.errors import InputError
from feature_store.segmenters.detector import Detector

ARTIFACT = "detector.safetensors"


def log_detector(run: Run, detector: Detector) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(Path(scratch, ARTIFACT))
        run.log_folder(Path(scratch))


def detector_of_run(run_id: str) -> Detector:
    client = connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return Detector.load(download(client.get_run(run_id).info.artifact_uri, ARTIFACT, scratch))
        except (MlflowException, OSError) as error:
            raise InputError(
                f"--detector {run_id} is neither a file nor a run with a detector. Give the id that "
                "`cry segment --fit` printed, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error
