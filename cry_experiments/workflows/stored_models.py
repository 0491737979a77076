"""Opens a model by its URI or from a folder. A folder needs no tracking store, so MLflow is imported only for a URI."""

import os
import re
from dataclasses import replace
from pathlib import Path

from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.web.card import Card
from cry_experiments.web.exported_folder import read_exported_card, read_exported_pipeline


def is_uri(source: str) -> bool:
    """A single letter before the colon is a drive."""
    return bool(re.match(r"[a-z][\w+.-]+:/", source))


def open_pipeline(source: str) -> Pipeline:
    if not is_uri(source):
        return read_exported_pipeline(Path(source).expanduser())
    from cry_experiments.tracking.cards import read_verdict
    from cry_experiments.tracking.models import load_pipeline

    pipeline = load_pipeline(source)
    return replace(pipeline, verdict=read_verdict(source) or pipeline.verdict)


def open_card(source: str) -> Card:
    if not is_uri(source):
        return read_exported_card(Path(source).expanduser())
    from cry_experiments.tracking.cards import read_card

    return read_card(source)


def name_any_launcher(command: str) -> None:
    """Names the run that `mlflow run` has made, if that started the command."""
    if "MLFLOW_RUN_ID" in os.environ:
        from cry_experiments.tracking.runs import name_launcher_run

        name_launcher_run(command)
