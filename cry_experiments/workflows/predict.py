"""`cry predict`: audio in, probabilities out."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.loading import measure_clips
from cry_experiments.corpus.readers import read_listing, table_folder
from cry_experiments.corpus.table_features import TABLE
from cry_experiments.corpus.tables import SUFFIXES
from cry_experiments.terminal import results, say, table
from cry_experiments.text import spreadsheet_csv
from cry_experiments.tracking.models import load_classifier
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.training.classifier import Classifier
from cry_experiments.workflows._outcome import Outcome
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.workers import Workers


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


def predict(model_uri: str, *paths: str | Path, jobs: int | None = None, cluster: str | None = None) -> Predictions:
    name_launcher("predict")
    classifier = load_classifier(model_uri)
    if classifier.synthetic:
        say("This model learnt from synthetic cries: its answers say nothing about real ones.")
    files, failures, tables = [], {}, []
    for path in map(Path, paths):
        try:
            if classifier.feature_set == TABLE and (path.suffix.lower() in SUFFIXES or table_folder.accepts(path)):
                tables.append(_answers(classifier, read_listing(path), Workers()))
            else:
                files += _audio_at(path)
        except InputError as error:
            failures[str(path)] = str(error)
    if files:
        listing = Listing(pd.DataFrame({"clip": map(str, files), "path": files}).drop_duplicates())
        tables.append(_answers(classifier, listing, Workers.of(jobs, cluster)))
    if not tables:
        raise InputError(" ".join(failures.values()) or "Give at least one file or folder.")
    failed = [pd.DataFrame({"file": list(failures), "error": list(failures.values())})] if failures else []
    return Predictions(pd.concat(tables + failed, ignore_index=True))


def _audio_at(path: Path) -> list[Path]:
    if not (files := find_audio(path) if path.is_dir() else [path]):
        raise InputError(f"There is no audio in {path}.")
    return files


def _answers(classifier: Classifier, listing: Listing, workers: Workers) -> pd.DataFrame:
    measured = measure_clips(listing, classifier.feature_set, workers, classifier.feature_names, classifier.framewise)
    answers = classifier.classify(measured.features).set_axis(measured.clips["clip"])
    errors = dict(measured.skipped)
    files = pd.DataFrame({"file": list(dict.fromkeys([*listing.clips["clip"], *errors]))})
    answered = files.join(answers, on="file")
    return answered.assign(error=files["file"].map(errors).where(answered["label"].isna()))


def _likeliest(entry: dict[str, Any]) -> str:
    if entry["label"] is None:
        return entry["error"]
    ranked = sorted(entry["probabilities"].items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
