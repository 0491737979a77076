"""`cry predict`: audio in, probabilities out."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.loading import measure_clips
from cry_experiments.terminal import results, say, table
from cry_experiments.text import spreadsheet_csv
from cry_experiments.tracking.models import load_classifier
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.workflows._outcome import Outcome
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.workers import worker_count


@dataclass(frozen=True)
class Predictions(Outcome):
    table: pd.DataFrame
    """`file`, `label`, `p_<class>` for each class, and `error` where a file got no label."""
    as_csv: bool = False

    @property
    def exit_status(self) -> int:
        return 0 if self.table["label"].notna().any() else 2

    def shown_as_csv(self) -> Self:
        return replace(self, as_csv=True)

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"file": row["file"], "label": None, "probabilities": None, "error": row["error"]}
            if pd.isna(row["label"])
            else {
                "file": row["file"],
                "label": row["label"],
                "probabilities": {key[2:]: value for key, value in row.items() if key.startswith("p_")},
            }
            for row in self.table.to_dict("records")
        ]

    def show(self) -> None:
        if self.as_csv:
            sys.stdout.write(spreadsheet_csv(self.table))
            return
        rows = [(entry["file"], entry["label"] or "none", _likeliest(entry)) for entry in self.as_json()]
        results.print(table(["File", "Label", "Probabilities"], rows))


def predict(model_uri: str, *paths: str | Path, jobs: int | None = None) -> Predictions:
    name_launcher("predict")
    classifier = load_classifier(model_uri)
    if classifier.synthetic:
        say("This model learnt from synthetic cries: its answers say nothing about real ones.")
    files = list(dict.fromkeys(file for path in paths for file in _files(Path(path))))
    listing = Listing(pd.DataFrame({"clip": map(str, files), "path": files}))
    measured = measure_clips(listing, classifier.feature_set, worker_count(jobs))
    answers = classifier.classify(measured.features).set_axis(measured.clips["clip"])
    errors = listing.clips["clip"].map(dict(measured.skipped))
    return Predictions(
        listing.clips[["clip"]].join(answers, on="clip").assign(error=errors).rename(columns={"clip": "file"})
    )


def _files(path: Path) -> list[Path]:
    files = find_audio(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"There is no audio in {path}.")
    return files


def _likeliest(entry: dict[str, Any]) -> str:
    if entry["label"] is None:
        return entry["error"]
    ranked = sorted(entry["probabilities"].items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
