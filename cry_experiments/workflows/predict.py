"""`cry predict`: audio in, probabilities out."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.config import Cutting
from cry_experiments.corpus.cutting import LONG_SECONDS, cutter_of
from cry_experiments.corpus.given_segments import names_segments, require_marks, segment_columns, with_given_segments
from cry_experiments.corpus.intake import Intake
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.loading import measure_clips
from cry_experiments.corpus.readers import read_listing, table_folder
from cry_experiments.corpus.readers.table import accepts as accepts_as_table
from cry_experiments.corpus.skipped import NoCry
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
    asked = Cutting.parse(cutting)
    intake = classifier.intake(asked)
    if classifier.synthetic:
        say("This model learnt from synthetic cries: its answers say nothing about real ones.")
    files, failures, answers = [], {}, []
    for path in as_paths(paths):
        try:
            if classifier.feature_set == TABLE and (path.suffix.lower() in SUFFIXES or table_folder.accepts(path)):
                answers.append(_answers(classifier, read_listing(path), intake, asked, Workers()))
            else:
                files.append(_audio_at(path, intake.cutting.chosen or bool(asked.tier)))
        except InputError as error:
            failures[str(path)] = str(error)
    if files:
        clips = pd.concat([each.clips for each in files]).fillna("").drop_duplicates()
        skipped = [entry for each in files for entry in each.skipped]
        listing = Listing(clips, skipped, notes=[note for each in files for note in each.notes])
        answers.append(_answers(classifier, listing, intake, asked, workers_for(jobs, cluster)))
    if not answers:
        raise InputError(" ".join(failures.values()) or "Give at least one file or folder.")
    failed = [pd.DataFrame({"file": list(failures), "error": list(failures.values())})] if failures else []
    return Predictions(pd.concat([each.table for each in answers] + failed, ignore_index=True), answers[-1].timeline)


def _audio_at(path: Path, is_cut: bool) -> Listing:
    """With a manifest's columns, if it says where the segments are. Its labels play no part."""
    files = find_audio(path) if path.is_dir() else [] if path.suffix.lower() in SUFFIXES else [path]
    if (is_cut or not files) and accepts_as_table(path):
        listing = read_listing(path)
        if "path" not in (clips := listing.clips):
            raise InputError(f"{path} holds features, and this model takes audio.")
        if names_segments(clips) or not files:
            return replace(listing, clips=clips[["path", *segment_columns(clips)]].assign(clip=clips["path"].map(str)))
    if not files:
        raise InputError(f"There is no audio in {path}.")
    return Listing(pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)}))


def _answers(classifier: Classifier, listing: Listing, intake: Intake, asked: Cutting, workers: Workers) -> Predictions:
    unasked = Cutting(segment="given" if asked.tier or names_segments(listing.clips) else "none")
    cutting = intake.cutting if intake.cutting.chosen else unasked
    if cutting.segment == "none":
        given = replace(listing, clips=listing.clips.drop_duplicates("clip"))
    else:
        given = with_given_segments(
            listing, asked.tier or classifier.cutting.tier, classes=classifier.predictor.classes
        )
        require_marks(given, asked)
    measured = measure_clips(given, replace(intake, cutting=cutting), workers)
    clips, answers = measured.clips, classifier.classify(measured.features)
    errors = {skipped.file: skipped.reason for skipped in measured.skipped}
    for note in given.notes:
        say(note)
    timeline = None
    if "span" in clips:
        spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
        timeline = clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"])).join(answers)
        cryless = [skipped.file for skipped in measured.skipped if isinstance(skipped, NoCry)]
        segments = dict.fromkeys(cryless, timeline[:0]) | dict(iter(timeline.groupby("file")))
        by_file = [overall(own, classifier.predictor.classes) for own in segments.values()]
        answers = pd.DataFrame(by_file, list(segments), answers.columns)
        for skipped in () if cutter_of(cutting) else measured.skipped:
            if skipped.file in segments:  # the recording has an answer, so its row has no room for a reason
                say(f"Left out {skipped.clip}: {skipped.reason}")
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
