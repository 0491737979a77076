"""Open a stored model by its URI or from an exported folder.

A folder needs no tracking store, so MLflow is imported only where it is used.
"""

import re
from dataclasses import replace
from pathlib import Path

from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.web.card import Card
from cry_experiments.web.handover import card_in, pipeline_in


def is_uri(source: str) -> bool:
    """Tell a URI from a path. A single letter before the colon is a Windows drive."""
    return bool(re.match(r"[a-z][\w+.-]+:/", source))


def open_pipeline(source: str) -> Pipeline:
    """Return the pipeline at a URI or in a folder, with its current verdict."""
    if not is_uri(source):
        return pipeline_in(Path(source).expanduser())

    from cry_experiments.tracking.cards import verdict_of
    from cry_experiments.tracking.models import load_pipeline

    pipeline = load_pipeline(source)
    return replace(pipeline, verdict=verdict_of(source) or pipeline.verdict)


def open_card(source: str) -> Card:
    """Return the card of the model at a URI or in a folder."""
    if not is_uri(source):
        return card_in(Path(source).expanduser())

    from cry_experiments.tracking.cards import card_of

    return card_of(source)
