"""What `--detector` names."""

from pathlib import Path

from cry_experiments.config import Config
from cry_experiments.data.feature_spec import FeatureSpec
from feature_store.segmenters.detector import Detector


def asked_detector(config: Config) -> Detector | None:
    """Gives the detector in a file or in a run, and None if none is asked for."""
    if not config.detector:
        return None
    if (path := Path(config.detector).expanduser()).suffix or path.is_file():
        return Detector.load(path)
    from cry_experiments.tracking.detectors import detector_of_run  # otherwise MLflow's slow import is not needed

    return detector_of_run(config.detector)


def spec_of(config: Config, frames: str | None = None) -> FeatureSpec:
    """Gives `FeatureSpec.of` with the detector that is asked for."""
    return FeatureSpec.of(config, frames).with_detector(asked_detector(config))
