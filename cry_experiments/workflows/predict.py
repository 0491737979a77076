"""`cry predict`: audio in, probabilities out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import Config
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import (
    names_segments,
    segment_columns,
)
from cry_experiments.data.other_files import other_files, other_files_notes
from cry_experiments.data.readers import read_corpus, table_folder
from cry_experiments.data.readers.table import accepts as accepts_as_table
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.home import feature_store
from cry_experiments.pipeline.answers import Answers, described
from cry_experiments.progress import warn
from cry_experiments.reports.terminal import Summary
from cry_experiments.text import clock, spreadsheet_csv
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.audio import find_audio
from feature_store.errors import InputError


@dataclass(frozen=True)
class Predictions(Answers, Result):
    @property
    def exit_status(self) -> int:
        return 0 if self.table["label"].notna().any() else 2

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"file": row["file"], "label": None, "probabilities": None, "error": error}
            if pd.notna(error := row.pop("error"))
            else described(row) | ({} if self.timeline is None else {"timeline": self.timeline_of(row["file"])})
            for row in self.table.to_dict("records")
        ]

    def as_csv(self) -> str:
        timed = [] if self.timeline is None else [self.timeline]
        by_file = pd.concat([*timed, self.table], ignore_index=True).groupby("file", sort=False)
        return spreadsheet_csv(pd.concat(own for _, own in by_file))

    def summary(self) -> Summary:
        rows = []
        for entry in self.as_json():
            rows.append((entry["file"], entry["label"] or "none", _likeliest(entry)))
            for segment in entry.get("timeline", []):
                rows.append(
                    (f"  {clock(segment['start'])} to {clock(segment['end'])}", segment["label"], _likeliest(segment))
                )
        yield pd.DataFrame(rows, columns=["File", "Label", "Probabilities"])


def predict(
    model_uri: str,
    paths: list[Path],
    config: Config,
    *,
    any_sound: bool,
    cries: bool,
    out: str | Path | None,
    by_subject: bool,
) -> Predictions:
    name_launcher("predict")
    pipeline = load_pipeline(model_uri)
    segmentation = pipeline.spec.segmented_as(config).segmentation
    manifests, failures = list[Manifest](), list[Skipped]()
    for path in paths:
        try:
            is_table = not pipeline.spec.takes_audio and (path.suffix.lower() in SUFFIXES or table_folder.accepts(path))
            manifests.append(
                read_corpus(path, None) if is_table else _audio_at(path, segmentation.chosen or bool(config.tier))
            )
        except InputError as error:
            failures.append(Skipped(str(path), str(error)))
    if not manifests:
        raise InputError(" ".join(reason for _, reason in failures) or "Give at least one file or folder.")
    store = feature_store(workers_for(config))
    answers = [pipeline.predict(manifest, store, config.segmentation) for manifest in _in_batches(manifests)]
    notes = [note for each in answers for note in each.notes]
    notes += [
        "This model learnt from synthetic cries: its answers say nothing about real ones."
    ] * pipeline.provenance.synthetic
    for note in notes:
        warn(note)
    failed = [pd.DataFrame(failures, columns=["file", "error"])] if failures else []
    return Predictions(
        pd.concat([each.table for each in answers] + failed, ignore_index=True), answers[-1].timeline, notes
    )


def _in_batches(manifests: list[Manifest]) -> Iterator[Manifest]:
    """Gives each table, and then all of the audio as one, so that the workers start once."""
    yield from (own for own in manifests if own.kind == "table")
    if audio := [own for own in manifests if own.kind == "audio"]:
        clips = pd.concat([own.clips for own in audio]).fillna("").drop_duplicates()
        yield Manifest(
            clips, [each for own in audio for each in own.skipped], [each for own in audio for each in own.notes]
        )


def _audio_at(path: Path, is_cut: bool) -> Manifest:
    """With a manifest's columns, if it says where the segments are. Its labels play no part."""
    files = find_audio(path) if path.is_dir() else [] if path.suffix.lower() in SUFFIXES else [path]
    if (is_cut or not files) and accepts_as_table(path):
        manifest = read_corpus(path, None)
        clips = manifest.clips
        if manifest.kind == "table":
            raise InputError(f"{path} holds features, and this model takes audio.")
        if names_segments(clips) or not files:
            return replace(manifest, clips=clips[["path", *segment_columns(clips)]].assign(clip=clips["path"].map(str)))
    if not files:
        raise InputError(f"There is no audio in {path}.")
    notes = other_files_notes(other_files(path, [*files, *path.glob("manifest.*")])) if path.is_dir() else []
    return Manifest(pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)}), notes=notes)


def _likeliest(entry: dict[str, Any]) -> str:
    ranked = sorted((entry["probabilities"] or {}).items(), key=lambda item: -item[1])
    return entry.get("error") or ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
