"""`cry export`: a folder to hand over, which opens with no tracking store."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.terminal import Summary
from cry_experiments.web.exported_folder import write_folder
from cry_experiments.web.wording import Wording
from cry_experiments.workflows.resources import name_any_launcher
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.stored_models import open_card, open_pipeline
from feature_store.errors import InputError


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


def export(model_uri: str, target: str | Path) -> ExportedModel:
    """Write a model, its card and the program that opens them into a new folder."""
    name_any_launcher("export")
    folder = Path(target).expanduser().resolve()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Export to a new folder.")
    for parent in folder.parents:
        if parent.is_file():
            raise InputError(f"{parent} is a file. Export to a new folder.")

    pipeline = open_pipeline(model_uri)
    card = open_card(model_uri)
    try:
        write_folder(pipeline, card, folder)
    except BaseException:  # half a folder would be handed over, or stand in the way of the next try
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return ExportedModel(folder, card.verdict, Wording(pipeline, card).warnings, pipeline.spec.takes_audio)
