"""Lets a run's id, or its first characters, stand for the run's model, detector or config file.

What is logged has the whole id, as a later run may start with the same characters. MLflow is imported only for an id.
"""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from cry_experiments.config import Config, resolve_config
from feature_store.errors import InputError

_SHORT_RUN_URI = re.compile(r"runs:/+([0-9a-f]{4,31})/(.*)")


def is_run_id(source: object) -> bool:
    """Return whether an argument names a run. A file or a folder of that name comes first."""
    return isinstance(source, str) and bool(re.fullmatch("[0-9a-f]{4,32}", source)) and not os.path.lexists(source)


def resolve_model(source: str) -> str:
    """Return a whole URI for a run's id, or for a URI with a short id. Return any other URI or a folder as it is."""
    short_uri = _SHORT_RUN_URI.fullmatch(source)
    if not (short_uri or is_run_id(source)):
        return source

    from cry_experiments.tracking.history import find_run_with_model

    run_id, artifact = short_uri.groups() if short_uri else (source, "model")
    return f"runs:/{find_run_with_model(run_id).id}/{artifact}"


def resolve_config_with_runs(model: Any = None, **options: Any) -> Config:
    """Do what `resolve_config` does, and look up the runs that `--config`, `--detector` and `--from-model` name."""
    if is_run_id(options.get("config")):
        config = _resolve_logged_config(model, **options)
    else:
        config = resolve_config(model, **options)

    if config.from_model:
        config = config.model_copy(update={"from_model": resolve_model(config.from_model)})
    if config.detector and is_run_id(config.detector):
        from cry_experiments.tracking.history import complete_run_id

        config = config.model_copy(update={"detector": complete_run_id(config.detector)})
    return config


def _resolve_logged_config(model: Any, config: str, **options: Any) -> Config:
    from cry_experiments.tracking.history import find_run_with_model

    run = find_run_with_model(config)
    name = f"{run.id}/config.yaml"
    content = run.artifact("config.yaml")
    if content is None:
        raise InputError(f"Run {run.id} has no config.yaml in {run.artifact_uri}. Give --config a file.")

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "config.yaml")
        path.write_bytes(content)
        try:
            return resolve_config(model, config=path, **options).model_copy(update={"config_file": name})
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from error
