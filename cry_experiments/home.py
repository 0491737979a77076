"""Where things are kept, outside the tracking store."""

import os
from pathlib import Path

from platformdirs import user_data_path

from feature_store.errors import InputError
from feature_store.runtime.workers import Workers
from feature_store.store import FeatureStore


def home() -> Path:
    chosen = os.environ.get("CRY_HOME")
    folder = Path(chosen).expanduser().absolute() if chosen else user_data_path("cry-experiments", appauthor=False)
    if file := next(filter(os.path.isfile, [folder, *folder.parents]), None):
        raise InputError(f"{file} is a file. Set CRY_HOME to a folder that you can write to.")
    return folder


def feature_store(workers: Workers = Workers()) -> FeatureStore:
    return FeatureStore(home() / "features", workers)


def checkpoints() -> Path:
    return home() / "checkpoints"
