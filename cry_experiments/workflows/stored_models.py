"""Open a stored model by its URI or from an exported folder.

A folder needs no tracking store, so MLflow is imported only where it is used.
"""

import re
from dataclasses import replace
from pathlib import Path

from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.web.card import Card
from cry_experiments.web.exported_folder import read_exported_card, read_exported_pipeline


def is_uri(source: str) -> bool:
    """Tell a URI from a path. A single letter before the colon is a Windows drive."""
    return bool(re.match(r"[a-z][\w+.-]+:/", source))


def open_pipeline(source: str) -> Pipeline:
    """Return the pipeline at a URI or in a folder, with its current verdict."""
    if not is_uri(source):
        return read_exported_pipeline(Path(source).expanduser())

    from cry_experiments.tracking.cards import read_verdict
    from cry_experiments.tracking.models import load_pipeline

    pipeline = load_pipeline(source)
    return replace(pipeline, verdict=read_verdict(source) or pipeline.verdict)


def open_card(source: str) -> Card:
    """Return the card of the model at a URI or in a folder."""
    if not is_uri(source):
        return read_exported_card(Path(source).expanduser())

    from cry_experiments.tracking.cards import read_card

    return read_card(source)
