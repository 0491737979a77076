"""Open a stored model by its URI or from a folder, and `cry export`, which writes such a folder to hand over.

A folder needs no tracking store, so MLflow is imported only where it is used.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cry_experiments.common.folders import atomic_folder, require_new_folder
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.reports.terminal import Summary
from cry_experiments.web.exported_folder import read_exported_card, read_exported_pipeline, write_folder
from cry_experiments.web.wording import Card, Wording, parse_meanings
from cry_experiments.workflows.resources import name_launcher_run
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.run_ids import resolve_model

_URI = re.compile(r"[a-z][\w+.-]+:/")
"""A single letter before the colon is a Windows drive."""


def open_pipeline(source: str) -> Pipeline:
    """Return the pipeline at a URI or in a folder, with its current verdict."""
    if not _URI.match(source):
        return read_exported_pipeline(Path(source).expanduser())

    from cry_experiments.tracking.models import load_pipeline
    from cry_experiments.tracking.registry import read_verdict

    pipeline = load_pipeline(source)
    return replace(pipeline, verdict=read_verdict(source) or pipeline.verdict)


def open_card(source: str) -> Card:
    """Return the card of the model at a URI or in a folder."""
    if not _URI.match(source):
        return read_exported_card(Path(source).expanduser())

    from cry_experiments.tracking.registry import read_card

    return read_card(source)


def find_training_run_id(source: str) -> str | None:
    """Return the id of the run that trained the model at a URI or in a folder, if that is known."""
    if not _URI.match(source):
        return read_exported_card(Path(source).expanduser()).run_id

    from cry_experiments.tracking.registry import find_run_of_model

    run = find_run_of_model(source)
    return run.id if run else None


@dataclass(frozen=True)
class ExportedModel(Result):
    """The folder that a model was exported to, with the verdict and the warnings that go with the model."""

    folder: Path
    verdict: Verdict | None
    warnings: list[str]
    takes_audio: bool = field(repr=False)

    def summary(self) -> Summary:
        yield from self.warnings
        yield f"{self.folder} has the model, its card and the program. Its README.txt says how to open it elsewhere."
        if self.takes_audio:
            yield f"Next: cry app {self.folder}"
        else:
            yield f"Next: cry predict {self.folder} TABLE"


def export(model_uri: str, target: str | Path, meanings: Mapping[str, str] | Sequence[str] | None) -> ExportedModel:
    """Write a model, its card and the program that opens them into a new folder."""
    name_launcher_run("export")
    folder = require_new_folder(target)
    model_uri = resolve_model(model_uri)
    pipeline = open_pipeline(model_uri)
    card = open_card(model_uri)
    card = replace(card, meanings=card.meanings | parse_meanings(meanings, pipeline.predictor.task.classes))
    with atomic_folder(folder) as unfinished:
        write_folder(pipeline, card, unfinished)
    return ExportedModel(folder, card.verdict, Wording(pipeline, card).warnings, pipeline.spec.takes_audio)
