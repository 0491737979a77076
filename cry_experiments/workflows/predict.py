"""`cry predict`: audio in, probabilities out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.home import feature_store
from cry_experiments.pipeline.answers import Answers, described
from cry_experiments.progress import warn
from cry_experiments.reports.crying import crying_summary
from cry_experiments.reports.terminal import Summary
from cry_experiments.text import clock, spreadsheet_csv
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.runs import name_launcher
from cry_experiments.workflows.detectors import asked_detector
from cry_experiments.workflows.folders import empty_folder, file_stems
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.audio import find_audio
from feature_store.errors import InputError


@dataclass(frozen=True)
class Predictions(Answers, Result):
    folder: Path | None = None
    """Where the tables and the pictures were written."""
    checks_for_cry: bool = field(default=False, repr=False)

    @property
    def exit_status(self) -> int:
        return 0 if self.table["label"].notna().any() else 2

    @property
    def by_hour(self) -> pd.DataFrame:
        """For each hour of each recording with episodes: the seconds recorded, in episodes, and in cry units alone."""
        hours = {file: crying.by_hour() for file, crying in self.crying.items()}
        return pd.concat(hours, names=["file"]).reset_index("file").reset_index(drop=True) if hours else pd.DataFrame()

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"file": row["file"], "label": None, "probabilities": None, "error": error}
            if pd.notna(error := row.pop("error"))
            else described(row) | self._times_of(row["file"])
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
        for file, crying in self.crying.items():
            yield from crying_summary(file, crying) if crying.cries else ()
        if (self.table["label"] == NO_CRY).any() and self.checks_for_cry:
            yield "--any-sound gives an answer where no cry is found."
        if self.folder:
            yield f"{self.folder} has the tables{', and a picture of each recording that was cut' * bool(self.crying)}."
        elif any(crying.cries for crying in self.crying.values()):
            yield "--out FOLDER writes a picture and the tables. --cries lists single cries in place of episodes."

    def _times_of(self, file: str) -> dict[str, Any]:
        times: dict[str, Any] = {} if self.timeline is None else {"timeline": self.timeline_of(file)}
        if file in self.crying:
            hours = self.crying[file].by_hour()
            times |= hours.drop(columns="hour").sum().round(3).to_dict() | {"by_hour": hours.to_dict("records")}
        return times

    def write(self, folder: Path) -> None:
        """Writes the tables as CSV files, and a picture of each recording that was cut into episodes."""
        tables = {"answers": self.table, "timeline": self.timeline, "cries": self.cries}
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (tables | {"by_hour": self.by_hour if self.crying else None}).items():
            if table is not None:
                (folder / f"{name}.csv").write_text(spreadsheet_csv(table), encoding="utf-8")
        if self.crying:
            from cry_experiments.reports.crying_picture import crying_picture  # matplotlib is slow to import

            paths = {file: Path(file).resolve() for file in self.crying}
            stems = file_stems(list(paths.values()))
            for file, path in paths.items():
                picture = Path(f"{folder / stems[path]}.png")
                picture.parent.mkdir(parents=True, exist_ok=True)
                picture.write_bytes(crying_picture(path.name, self.crying[file], self.timeline_of(file)))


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
    folder = empty_folder(out) if out else None
    pipeline = load_pipeline(model_uri).with_detector(asked_detector(config))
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
    answers = [pipeline.predict(manifest, store, config.segmentation, any_sound) for manifest in _in_batches(manifests)]
    notes = [note for each in answers for note in each.notes]
    notes += [
        "This model learnt from synthetic cries: its answers say nothing about real ones."
    ] * pipeline.provenance.synthetic
    audio = answers[-1]
    if cries and audio.cries is None:
        notes.append("--cries changes nothing here, as no recording was cut into episodes. See --segment cries.")
    for note in notes:
        warn(note)
    failed = [pd.DataFrame(failures, columns=["file", "error"])] if failures else []
    table = pd.concat([each.table for each in answers] + failed, ignore_index=True)
    result = Predictions(table, audio.timeline, notes, audio.cries, audio.crying, folder, bool(pipeline.cries))
    if folder:
        result.write(folder)
    if cries and audio.timeline is not None and audio.cries is not None:
        others = audio.timeline[~audio.timeline["file"].isin(audio.crying)]
        return replace(result, timeline=pd.concat([audio.cries, others], ignore_index=True))
    return result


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
