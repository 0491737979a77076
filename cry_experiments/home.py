"""Where things are kept, outside the tracking store."""

import os
from pathlib import Path

from platformdirs import user_data_path

from feature_store.store import FeatureStore


def home() -> Path:
    chosen = os.environ.get("CRY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("cry-experiments", appauthor=False)


def feature_store() -> FeatureStore:
    return FeatureStore(home() / "features")


def checkpoints() -> Path:
    return home() / "checkpoints"
