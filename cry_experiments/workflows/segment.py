"""`cry segment`: finds the cries in recordings, and writes them out for correction by ear."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import Config, Segmentation
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks import label_files
from cry_experiments.data.marks.listed_segments import TIER
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.segmentation import cut
from cry_experiments.data.skipped import NoCry, Skipped
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.data.tables.columns import TimeColumn
from cry_experiments.home import feature_store
from cry_experiments.progress import progress_bar, warn
from cry_experiments.reports.spectrograms import spectrogram_pages
from cry_experiments.reports.terminal import Summary
from cry_experiments.text import count, some, spreadsheet_csv
from cry_experiments.workflows.detectors import spec_of
from cry_experiments.workflows.folders import empty_folder, file_stems, numbered_folder
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.audio import Span, Stream
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers

_USUAL_FOLDER = "cry-segments"


@dataclass(frozen=True)
class FoundCries(Result):
    cries: pd.DataFrame
    """`file`, `start` and `end`."""
    without_a_cry: list[str]
    folder: Path
    labelled: bool

    def as_json(self) -> list[dict[str, Any]]:
        return self.cries.to_dict("records")

    def summary(self) -> Summary:
        seconds = (self.cries["end"] - self.cries["start"]).sum()
        recordings = count(self.cries["file"].nunique(), "recording")
        if len(self.cries):
            yield f"{count(len(self.cries), 'cry unit')} in {recordings}, {seconds:,.1f} s in all."
        if self.without_a_cry:
            yield f"No cry in {some(self.without_a_cry)}."
        yield f"{self.folder} has cries.csv, and a label file for each recording."
        yield "Correct the label files in Audacity if need be. Its manifest.csv follows them. Next:"
        command = "train --data" if self.labelled else "predict --segment given MODEL_URI"
        yield f"  cry {command} {shlex.quote(str(self.folder))}"


def segment(paths: list[Path], config: Config, out: str | Path | None, pictures: bool, fit: bool) -> FoundCries:
    folder, workers = empty_folder(out) if out else numbered_folder(_USUAL_FOLDER), workers_for(config)
    recordings = _recordings(paths)
    found = cut(recordings, Segmentation(segment="cries"), spec_of(config).cry_finder, feature_store(workers))
    failures = [skipped for skipped in found.skipped if not isinstance(skipped, NoCry)]
    for name, reason in failures:
        warn(f"Left out {name}: {reason}")
    readable = recordings.clips[~recordings.clips["clip"].isin([name for name, _ in failures])]
    if readable.empty:
        raise InputError("None of the recordings could be read.")

    clips = found.clips.reset_index(drop=True)
    cries = clips[["file"]].join(pd.DataFrame(list(clips["span"]), columns=["start", "end"]))
    stems = file_stems(list(readable["path"]))
    named = pd.DataFrame({label_files.COLUMN: [f"./{stem.as_posix()}.txt" for stem in stems.values()]})
    folder.mkdir(parents=True, exist_ok=True)
    for name, manifest in {
        "cries": _manifest(clips, cries[["start", "end"]]),
        "manifest": _manifest(readable, named),
    }.items():
        (folder / f"{name}.csv").write_text(spreadsheet_csv(manifest), encoding="utf-8")
    _write_each({path: folder / stem for path, stem in stems.items()}, clips, pictures, workers)
    if "MLFLOW_RUN_ID" in os.environ:  # otherwise MLflow's slow import is not needed
        from cry_experiments.tracking.runs import new_run

        new_run("segment", "segment").log_folder(folder)
    labelled = "label" in readable and readable["label"].replace("", None).nunique() > 1
    return FoundCries(cries, sorted(set(readable["clip"]) - set(cries["file"])), folder, labelled)


def _recordings(paths: list[Path]) -> Manifest:
    tables, skipped = [], list[Skipped]()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} doesn't exist.")
        is_corpus = path.is_dir() or path.suffix.lower() in SUFFIXES
        listed = read_corpus(path) if is_corpus else Manifest(pd.DataFrame({"path": [path]}))
        if listed.kind == "table":
            raise InputError(f"{path} holds features, and cries can only be found in audio.")
        for note in listed.notes:
            warn(note)
        tables.append(listed.clips.drop(columns=_given_segments(listed.clips)))
        skipped += listed.skipped
    if not tables:
        raise InputError("Give at least one file or folder.")
    clips = pd.concat(tables, ignore_index=True)
    clips = clips.assign(clip=clips["path"].map(str), path=clips["path"].map(Path.resolve))
    # A recording's rows may differ, as those of its given segments do. Its cries get only what they agree on.
    others = clips.columns.difference(["clip", "path"])
    clips[others] = clips[others].where(clips.groupby("path")[others].transform("nunique") == 1, "")
    return Manifest(clips.drop_duplicates("path"), skipped)


def _given_segments(clips: pd.DataFrame) -> list[str]:
    """Returns the columns that the found cries replace."""
    return [name for name in clips if name in (label_files.COLUMN, TIER) or TimeColumn.named(name)]


def _manifest(clips: pd.DataFrame, segments: pd.DataFrame) -> pd.DataFrame:
    clips = clips.reset_index(drop=True)
    annotations = clips.drop(columns=["clip", "path", "file", "span"], errors="ignore").fillna("")
    return pd.DataFrame({"file": clips["path"].map(str)}).join([segments, annotations.loc[:, annotations.any()]])


def _write_each(stems: dict[Path, Path], cries: pd.DataFrame, pictures: bool, workers: Workers) -> None:
    spans = cries.groupby("path")["span"].agg(list)
    with workers.at_most(len(stems) // 8 if pictures else 1).start() as executor, progress_bar("Writing") as advance:
        writings = [executor.submit(_write, path, spans.get(path, []), stem, pictures) for path, stem in stems.items()]
        for done, writing in enumerate(writings, start=1):
            writing.result()
            advance(done, len(writings))


def _write(recording: Path, spans: list[Span], stem: Path, pictures: bool) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.txt").write_text(label_files.audacity_labels(spans), encoding="utf-8")
    title = f"{recording.name}: {count(len(spans), 'cry unit')}"
    for number, page in enumerate(spectrogram_pages(Stream(recording), spans, title) if pictures else (), start=1):
        Path(f"{stem}.png" if number == 1 else f"{stem}.page{number}.png").write_bytes(page)
