"""Set up what a command works with: its workers, cry detector, features and output folder, and its launcher's run.

Nothing here imports MLflow before it is needed, because that import is slow.
"""

import os
from collections import Counter
from functools import partial
from pathlib import Path

from cry_experiments.common.paths import code_fingerprint, home, scratch_folder
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate
from cry_experiments.config import EARLIER_DETECTOR, Config
from cry_experiments.data.feature_spec import FeatureSpec
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers, run_on_each_worker
from feature_store.segmenters.detector import Detector, earlier_detector


def make_workers(config: Config) -> Workers:
    """Return the workers that `--jobs` and `--cluster` ask for, once a cluster is known to be usable."""
    if config.cluster:
        say(f"Waiting for a worker of {config.cluster}.")
    workers = Workers.of(config.jobs, config.cluster)
    if config.cluster:
        _check_shared_home(config.cluster)
        _check_same_code(config.cluster)
    return workers


def load_detector(config: Config) -> Detector | None:
    """Return the detector in the file or the run that `--detector` names, or None without that option."""
    if not config.detector:
        return None
    if config.detector == EARLIER_DETECTOR:
        return earlier_detector()
    path = Path(config.detector).expanduser()
    if path.suffix or path.is_file():
        return Detector.load(path)

    from cry_experiments.tracking.models import load_run_detector

    return load_run_detector(config.detector)


def make_feature_spec(config: Config, frames: str | None = None) -> FeatureSpec:
    """Return the features that the options ask for, with the detector of `--detector`."""
    return FeatureSpec.of(config, frames).with_detector(load_detector(config))


def launched_by_mlflow() -> bool:
    """Return whether `mlflow run` has made a run for this process, which `new_run` has not taken yet."""
    return "MLFLOW_RUN_ID" in os.environ


def name_launcher_run(command: str) -> None:
    """Name the run that `mlflow run` makes even for a command that logs nothing."""
    if launched_by_mlflow():
        from cry_experiments.tracking.runs import new_run

        new_run(command, command)


def numbered_folder(name: str) -> Path:
    """Return the first of `name`, `name-2`, `name-3` and so on that doesn't exist."""
    folder = Path(name)
    number = 1
    while folder.exists():
        number += 1
        folder = Path(f"{name}-{number}")
    return folder.absolute()


def output_stems(recordings: list[Path]) -> dict[Path, Path]:
    """Return the relative path after which each recording's output files are named.

    The recordings' subfolders are kept. A suffix is kept only where two recordings differ in nothing else.
    """
    root = os.path.commonpath([path.parent for path in recordings])
    uses = Counter(path.with_suffix("") for path in recordings)
    stems = {}
    for path in recordings:
        stem = path.with_suffix("")
        if uses[stem] > 1:
            stem = path
        stems[path] = stem.relative_to(root)
    return stems


def _check_shared_home(cluster: str) -> None:
    with scratch_folder(shared=True) as folder:
        sees_folder = run_on_each_worker(cluster, partial(Path.is_dir, folder))
    failed = [worker for worker, sees in sees_folder.items() if not sees]
    if failed:
        raise InputError(
            f"The workers {abbreviate(failed)} don't see {home()}. Set CRY_HOME to a folder that all share."
        )


def _check_same_code(cluster: str) -> None:
    fingerprints = run_on_each_worker(cluster, code_fingerprint)
    failed = [worker for worker, fingerprint in fingerprints.items() if fingerprint != code_fingerprint()]
    if failed:
        raise InputError(
            f"The workers {abbreviate(failed)} lack cry-experiments, or have another version. Install this one."
        )
