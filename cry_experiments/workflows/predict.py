"""`cry predict`: audio in, probabilities out."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.config import Cutting
from cry_experiments.corpus.cutting import LONG_SECONDS, NO_CRY
from cry_experiments.corpus.given_segments import segment_columns, with_given_segments
from cry_experiments.corpus.intake import Intake
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.loading import measure_clips
from cry_experiments.corpus.readers import read_listing, table_folder
from cry_experiments.corpus.readers.table import accepts as accepts_as_table
from cry_experiments.corpus.sources import Paths, as_paths
from cry_experiments.corpus.table_features import TABLE
from cry_experiments.corpus.tables import SUFFIXES
from cry_experiments.terminal import results, say, table
from cry_experiments.text import clock, spreadsheet_csv
from cry_experiments.tracking.models import load_classifier
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.training.answers import described, overall
from cry_experiments.training.classifier import Classifier
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._workers import workers_for
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.workers import Workers


@dataclass(frozen=True)
class Predictions(Outcome):
    table: pd.DataFrame
    """`file`, `label`, `p_<class>` for each class, and `error` where a file got no label."""
    timeline: pd.DataFrame | None = field(default=None, repr=False)
    """If the recordings were cut: `file`, `start`, `end`, `label` and `p_<class>` for each segment."""
    as_csv: bool = False

    @property
    def exit_status(self) -> int:
        return 0 if self.table["label"].notna().any() else 2

    def shown_as_csv(self) -> Self:
        return replace(self, as_csv=True)

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"file": row["file"], "label": None, "probabilities": None, "error": error}
            if pd.notna(error := row.pop("error"))
            else described(row) | self._timeline_of(row["file"])
            for row in self.table.to_dict("records")
        ]

    def _timeline_of(self, file: str) -> dict[str, Any]:
        if self.timeline is None:
            return {}
        own = self.timeline[self.timeline["file"] == file].drop(columns="file")
        return {"timeline": list(map(described, own.to_dict("records")))}

    def show(self) -> None:
        if self.as_csv:
            timed = [] if self.timeline is None else [self.timeline]
            by_file = pd.concat([*timed, self.table], ignore_index=True).groupby("file", sort=False)
            sys.stdout.write(spreadsheet_csv(pd.concat(own for _, own in by_file)))
            return
        rows = []
        for entry in self.as_json():
            rows.append((entry["file"], entry["label"] or "none", _likeliest(entry)))
            for segment in entry.get("timeline", []):
                rows.append(
                    (f"  {clock(segment['start'])} to {clock(segment['end'])}", segment["label"], _likeliest(segment))
                )
        results.print(table(["File", "Label", "Probabilities"], rows))


def predict(
    model_uri: str, *paths: Paths, jobs: int | None = None, cluster: str | None = None, **cutting: Any
) -> Predictions:
    """Recordings are cut as the model's were, unless `segment`, or `window` and `hop`, say otherwise."""
    name_launcher("predict")
    classifier = load_classifier(model_uri)
    intake = classifier.intake(Cutting.parse(cutting))
    if classifier.synthetic:
        say("This model learnt from synthetic cries: its answers say nothing about real ones.")
    files, failures, answers = [], {}, []
    for path in as_paths(paths):
        try:
            if classifier.feature_set == TABLE and (path.suffix.lower() in SUFFIXES or table_folder.accepts(path)):
                answers.append(_answers(classifier, read_listing(path), intake, Workers()))
            else:
                files.append(_audio_at(path, intake.cutting))
        except InputError as error:
            failures[str(path)] = str(error)
    if files:
        listing = Listing(pd.concat(files, ignore_index=True).fillna("").drop_duplicates())
        answers.append(_answers(classifier, listing, intake, workers_for(jobs, cluster)))
    if not answers:
        raise InputError(" ".join(failures.values()) or "Give at least one file or folder.")
    failed = [pd.DataFrame({"file": list(failures), "error": list(failures.values())})] if failures else []
    return Predictions(pd.concat([each.table for each in answers] + failed, ignore_index=True), answers[-1].timeline)


def _audio_at(path: Path, cutting: Cutting) -> pd.DataFrame:
    """With a manifest's columns, if it says where the segments are."""
    files = find_audio(path) if path.is_dir() else [] if path.suffix.lower() in SUFFIXES else [path]
    if (cutting.chosen or not files) and accepts_as_table(path):
        if "path" not in (clips := read_listing(path).clips):
            raise InputError(f"{path} holds features, and this model takes audio.")
        if segment_columns(clips) or not files:
            return clips[["path", *segment_columns(clips)]].assign(clip=clips["path"].map(str))
    if not files:
        raise InputError(f"There is no audio in {path}.")
    return pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)})


def _answers(classifier: Classifier, listing: Listing, intake: Intake, workers: Workers) -> Predictions:
    unasked = Cutting(segment="given" if segment_columns(listing.clips) else "none")
    cutting = intake.cutting if intake.cutting.chosen else unasked
    if cutting.segment == "none":
        given = replace(listing, clips=listing.clips.drop_duplicates("clip"))
    else:
        given = with_given_segments(listing, classes=classifier.predictor.classes)
    measured = measure_clips(given, replace(intake, cutting=cutting), workers)
    clips, answers = measured.clips, classifier.classify(measured.features)
    errors = {skipped.file: skipped.reason for skipped in measured.skipped}
    timeline = None
    if "span" in clips:
        spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
        timeline = clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"])).join(answers)
        cryless = [file for file, reason in errors.items() if reason.startswith(NO_CRY)]
        segments = dict.fromkeys(cryless, timeline[:0]) | dict(iter(timeline.groupby("file")))
        by_file = [overall(own, classifier.predictor.classes) for own in segments.values()]
        answers = pd.DataFrame(by_file, list(segments), answers.columns)
    else:
        answers = answers.set_axis(clips["clip"])
        if not intake.cutting.chosen and "seconds" in clips and clips["seconds"].max() > LONG_SECONDS:
            say("This model learnt from whole clips, so a long recording gets one answer. See --segment cries.")
    files = pd.DataFrame({"file": list(dict.fromkeys([*listing.clips["clip"], *errors]))})
    answered = files.join(answers, on="file")
    return Predictions(answered.assign(error=files["file"].map(errors).where(answered["label"].isna())), timeline)


def _likeliest(entry: dict[str, Any]) -> str:
    ranked = sorted((entry["probabilities"] or {}).items(), key=lambda item: -item[1])
    return entry.get("error") or ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
