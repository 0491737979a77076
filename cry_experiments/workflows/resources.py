"""The workers that a command is given."""

from functools import partial
from pathlib import Path

from cry_experiments.common.paths import code_fingerprint, home, scratch_folder
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config
from cry_experiments.data.feature_spec import FeatureSpec
from feature_store.errors import InputError
from feature_store.runtime.cluster import run_on_each_worker
from feature_store.runtime.workers import Workers
from feature_store.segmenters.detector import Detector


def make_workers(config: Config) -> Workers:
    """A cluster's workers must run this very code, and see this machine's CRY_HOME."""
    jobs, cluster = config.jobs, config.cluster
    if cluster:
        say(f"Waiting for a worker of {cluster}.")
    workers = Workers.of(jobs, cluster)
    if cluster:
        with scratch_folder(shared=True) as folder:
            blind = [
                name for name, sees in run_on_each_worker(cluster, partial(Path.is_dir, folder)).items() if not sees
            ]
        if blind:
            raise InputError(
                f"The workers {abbreviate(blind)} don't see {home()}. Set CRY_HOME to a folder that all share."
            )
        others = [
            name for name, own in run_on_each_worker(cluster, code_fingerprint).items() if own != code_fingerprint()
        ]
        if others:
            raise InputError(
                f"The workers {abbreviate(others)} lack cry-experiments, or have another version. Install this one."
            )
    return workers


def load_detector(config: Config) -> Detector | None:
    """Gives the detector in a file or in a run, and None if none is asked for."""
    if not config.detector:
        return None
    if (path := Path(config.detector).expanduser()).suffix or path.is_file():
        return Detector.load(path)
    from cry_experiments.tracking.models import load_run_detector  # otherwise MLflow's slow import is not needed

    return load_run_detector(config.detector)


def make_feature_spec(config: Config, frames: str | None = None) -> FeatureSpec:
    """Gives `FeatureSpec.of` with the detector that is asked for."""
    return FeatureSpec.of(config, frames).with_detector(load_detector(config))
