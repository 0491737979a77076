"""`cry predict`: audio in, probabilities out."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import measure_clips
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import (
    names_segments,
    require_marks,
    segment_columns,
    with_given_segments,
)
from cry_experiments.data.readers import read_manifest_at, table_folder
from cry_experiments.data.readers.table import accepts as accepts_as_table
from cry_experiments.data.segmentation import LONG_SECONDS, segmenter_of
from cry_experiments.data.skipped import NoCry
from cry_experiments.data.sources import Paths, as_paths
from cry_experiments.data.table_features import TABLE
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.pipeline.answers import described, overall
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.progress import results, say, table
from cry_experiments.text import clock, spreadsheet_csv
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class Predictions(Result):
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
    model_uri: str, *paths: Paths, jobs: int | None = None, cluster: str | None = None, **segmentation: Any
) -> Predictions:
    """Recordings are cut as the model's were, unless `segment`, or `window` and `hop`, say otherwise."""
    name_launcher("predict")
    pipeline = load_pipeline(model_uri)
    asked = Segmentation.parse(segmentation)
    spec = pipeline.spec(asked)
    if pipeline.synthetic:
        say("This model learnt from synthetic cries: its answers say nothing about real ones.")
    files, failures, answers = [], {}, []
    for path in as_paths(paths):
        try:
            if pipeline.feature_set == TABLE and (path.suffix.lower() in SUFFIXES or table_folder.accepts(path)):
                answers.append(_answers(pipeline, read_manifest_at(path), spec, asked, Workers()))
            else:
                files.append(_audio_at(path, spec.segmentation.chosen or bool(asked.tier)))
        except InputError as error:
            failures[str(path)] = str(error)
    if files:
        clips = pd.concat([each.clips for each in files]).fillna("").drop_duplicates()
        skipped = [entry for each in files for entry in each.skipped]
        manifest = Manifest(clips, skipped, notes=[note for each in files for note in each.notes])
        answers.append(_answers(pipeline, manifest, spec, asked, workers_for(jobs, cluster)))
    if not answers:
        raise InputError(" ".join(failures.values()) or "Give at least one file or folder.")
    failed = [pd.DataFrame({"file": list(failures), "error": list(failures.values())})] if failures else []
    return Predictions(pd.concat([each.table for each in answers] + failed, ignore_index=True), answers[-1].timeline)


def _audio_at(path: Path, is_cut: bool) -> Manifest:
    """With a manifest's columns, if it says where the segments are. Its labels play no part."""
    files = find_audio(path) if path.is_dir() else [] if path.suffix.lower() in SUFFIXES else [path]
    if (is_cut or not files) and accepts_as_table(path):
        manifest = read_manifest_at(path)
        if "path" not in (clips := manifest.clips):
            raise InputError(f"{path} holds features, and this model takes audio.")
        if names_segments(clips) or not files:
            return replace(manifest, clips=clips[["path", *segment_columns(clips)]].assign(clip=clips["path"].map(str)))
    if not files:
        raise InputError(f"There is no audio in {path}.")
    return Manifest(pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)}))


def _answers(
    pipeline: Pipeline, manifest: Manifest, spec: FeatureSpec, asked: Segmentation, workers: Workers
) -> Predictions:
    unasked = Segmentation(segment="given" if asked.tier or names_segments(manifest.clips) else "none")
    segmentation = spec.segmentation if spec.segmentation.chosen else unasked
    if segmentation.segment == "none":
        given = replace(manifest, clips=manifest.clips.drop_duplicates("clip"))
    else:
        given = with_given_segments(
            manifest, asked.tier or pipeline.segmentation.tier, classes=pipeline.predictor.classes
        )
        require_marks(given, asked)
    measured = measure_clips(given, replace(spec, segmentation=segmentation), workers)
    clips, answers = measured.clips, pipeline.classify(measured.features)
    errors = {skipped.file: skipped.reason for skipped in measured.skipped}
    for note in given.notes:
        say(note)
    timeline = None
    if "span" in clips:
        spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
        timeline = clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"])).join(answers)
        cryless = [skipped.file for skipped in measured.skipped if isinstance(skipped, NoCry)]
        segments = dict.fromkeys(cryless, timeline[:0]) | dict(iter(timeline.groupby("file")))
        by_file = [overall(own, pipeline.predictor.classes) for own in segments.values()]
        answers = pd.DataFrame(by_file, list(segments), answers.columns)
        for skipped in () if segmenter_of(segmentation) else measured.skipped:
            if skipped.file in segments:  # the recording has an answer, so its row has no room for a reason
                say(f"Left out {skipped.clip}: {skipped.reason}")
    else:
        answers = answers.set_axis(clips["clip"])
        if not spec.segmentation.chosen and "seconds" in clips and clips["seconds"].max() > LONG_SECONDS:
            say("This model learnt from whole clips, so a long recording gets one answer. See --segment cries.")
    files = pd.DataFrame({"file": list(dict.fromkeys([*manifest.clips["clip"], *errors]))})
    answered = files.join(answers, on="file")
    return Predictions(answered.assign(error=files["file"].map(errors).where(answered["label"].isna())), timeline)


def _likeliest(entry: dict[str, Any]) -> str:
    ranked = sorted((entry["probabilities"] or {}).items(), key=lambda item: -item[1])
    return entry.get("error") or ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
