"""`cry segment`: finds cries, scores them against any marks, and writes them out as a diary and a corpus.

The folder's `segments.json` has `format_version`, and under `detector` the weights' digest and the thresholds. A folder
without that file has no diary. The rest are Audacity labels, and the UTF-8 tables that docs/diary.md describes. In
those, `file` is an absolute path. Dates and times are in ISO 8601, with an offset only where one is known.
"""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cry_experiments.common.folders import atomic_folder, require_new_folder
from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import progress_bar, say, warn
from cry_experiments.common.text import abbreviate, count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.annotations import read_subjects, unify_subjects
from cry_experiments.data.extraction import extract_features
from cry_experiments.data.labelled_folder import find_labelled_folder
from cry_experiments.data.manifest import Manifest, list_unusable
from cry_experiments.data.marks import TIER, label_files
from cry_experiments.data.marks.given_segments import read_marked_cries
from cry_experiments.data.marks.heard_stretches import cut_to_heard, keep_heard_cries
from cry_experiments.data.marks.listed_segments import find_regions_column
from cry_experiments.data.marks.tool_columns import VOCAL_MATURITY
from cry_experiments.data.raters import combine_raters
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.start_times import STARTED, Clock, find_subject_in_name, gather_start_columns, read_starts
from cry_experiments.data.subject_lists import record_inputs
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.data.tables.columns import TimeColumn, find_time_columns
from cry_experiments.evaluation.detection import score_detectors
from cry_experiments.reports.diary import Diary
from cry_experiments.reports.recording_plots import plot_spectrograms
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.workflows.resources import (
    launched_by_mlflow,
    make_feature_spec,
    make_workers,
    numbered_folder,
    output_stems,
)
from cry_experiments.workflows.result import Result
from feature_store.audio import Span, Stream
from feature_store.errors import InputError
from feature_store.extractors.prosody import CryMeasures
from feature_store.runtime.workers import Workers
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.scored_cries import ScoredCries
from feature_store.store import FeatureStore

if TYPE_CHECKING:
    from cry_experiments.workflows.fit_detector import FittedDetector

FORMAT_VERSION = 1
DESCRIPTION_FILE = "segments.json"
_DEFAULT_FOLDER = "cry-segments"
_MIN_PICTURES_PER_WORKER = 8
_MAX_DAYS_SHOWN = 20
_MAX_SECONDS_MEASURED = 60
"""A longer sound is no single cry, and Praat would hold all of it in memory."""


@dataclass(frozen=True)
class FoundCries(Result):
    """The cries that were found in some recordings, and the folder that they were written to."""

    cries: pd.DataFrame
    """`file`, `start` and `end`, and each cry's measures."""
    episodes: pd.DataFrame
    by_day: pd.DataFrame
    without_a_cry: list[str]
    folder: Path
    labelled: bool
    """Whether the recordings have two labels or more, so that a model can be trained on the folder."""
    scores: pd.DataFrame | None = None
    """If any recordings have marked cries: `frame_f1` and `event_f1` against them, for each detector."""
    marked_recordings: int = 0
    only_heard: bool = False
    """Whether the marks are raters' decisions, so that the scores leave out what they didn't hear."""
    run_id: str | None = None
    """The run of the detector that was fitted, to give to `--detector`."""
    verdict: str | None = None
    """Whether the fitted detector is any better."""

    def as_json(self) -> list[dict[str, Any]]:
        return self.cries[["file", "start", "end"]].to_dict("records")

    def summary(self) -> Summary:
        if len(self.cries):
            seconds = (self.cries["end"] - self.cries["start"]).sum()
            recordings = count_noun(self.cries["file"].nunique(), "recording")
            yield f"{count_noun(len(self.cries), 'cry unit')} in {recordings}, {seconds:,.1f} s in all."
        if self.without_a_cry:
            yield f"No cry in {abbreviate(self.without_a_cry)}."
        if self.by_day["date"].any():
            days = self.by_day.head(_MAX_DAYS_SHOWN).replace({"subject": {"": "unknown"}, "date": {"": "unknown"}})
            minutes = {name: days[name].map("{:,.1f}".format) for name in ("recorded_minutes", "crying_minutes")}
            yield days.assign(**minutes).rename(columns=lambda name: name.replace("_", " ").capitalize())
            if len(self.by_day) > len(days):
                yield f"by_day.csv has {len(self.by_day) - len(days):,} more."
            yield "Crying minutes are those of the episodes, with the pauses between their cries."
        if self.scores is not None:
            marked = count_noun(self.marked_recordings, "recording")
            scope = "in the stretches that raters decided" if self.only_heard else "where all else counts as no cry"
            yield f"Against the marks in {marked}, {scope}:"
            yield self.scores.set_axis(["Frame F1", "Event F1"], axis=1).reset_index(names="Detector")
        if self.verdict:
            yield Headline(self.verdict)
            yield f"Run {self.run_id} has it, fitted to all of the marks. To use it, add --detector {self.run_id}"

        yield f"{self.folder} has by_day.csv, episodes.csv, cries.csv, and a label file for each recording."
        yield f"To check it by ear and label it: cry app {shlex.quote(str(self.folder))}"
        yield "Correct the label files in Audacity if need be. Its manifest.csv follows them. Next:"
        command = "train --data" if self.labelled else "predict --segment given MODEL_URI"
        yield f"  cry {command} {shlex.quote(str(self.folder))}"


def segment(
    paths: list[Path], config: Config, out: str | Path | None, pictures: bool, fit: bool, measures: bool, clock: Clock
) -> FoundCries:
    """Find the cries in recordings, and write them to a folder. With `fit`, also fit the detector to their marks."""
    launched = launched_by_mlflow()  # read now, because a new run takes the variable away
    folder = require_new_folder(out) if out else None
    workers = make_workers(config)
    store = open_feature_store(workers)
    finder = make_feature_spec(config).cry_finder

    rated_folders = [find_labelled_folder(path) for path in paths]
    paths = [rated or path for rated, path in zip(rated_folders, paths, strict=True)]
    manifests = _add_subjects([_read_input(path, config.subject) for path in paths], config.subject_pattern)
    all_recordings = _join_recordings(manifests)
    record_inputs(manifests, paths)
    marked = _read_marks(manifests, rated_folders, finder, config, fit)
    recordings, diary = _find_cries(all_recordings, finder, store, clock)

    marked = marked.merge(recordings[["path", "subject"]], on="path")
    scores = fitted = None
    if any(marked["cries"]):
        scores, fitted = _score_detectors(marked, finder, config, store, fit)
    elif fit and any(rated_folders):
        raise InputError("--fit needs marked cries, and the raters have agreed on none. Label more with `cry app`.")
    elif fit or config.tier:
        raise InputError(
            f"{'--fit' if fit else '--tier'} needs marked cries, and these recordings have none. Put a label file "
            "(.txt, .TextGrid or .eaf) beside each under its name, or give a manifest `start` and `end`, or "
            "`label_file`. `cry segment` alone writes label files for you to correct."
        )

    if fitted and out:
        finder = replace(finder, detector=fitted.detector)
        say(f"{folder} gets the fitted detector's cuts.")
        recordings, diary = _find_cries(all_recordings, finder, store, clock)

    cries = _list_cries(recordings, diary)
    if measures:
        cries = cries.join(_measure_cries(diary.cries, store))
    without_a_cry = sorted(set(recordings["clip"]) - set(cries["file"]))
    labelled = "label" in recordings and recordings["label"].replace("", None).nunique() > 1
    folder = folder or numbered_folder(_DEFAULT_FOLDER)  # only now, as another command may have taken a name
    result = FoundCries(cries, diary.episodes, diary.by_day, without_a_cry, folder, labelled)
    if scores is not None:
        result = replace(result, scores=scores, marked_recordings=len(marked), only_heard=any(rated_folders))
    if fitted:
        result = replace(result, run_id=fitted.run_id, verdict=fitted.verdict)

    with atomic_folder(folder) as unfinished:
        _write_folder(unfinished, recordings, diary, cries, finder)
        _write_recordings(unfinished, diary, pictures, workers)
    for note in diary.notes():
        warn(note)
    if launched:
        _log_folder(folder, result.run_id)
    return result


def _read_input(path: Path, subject: str | None) -> Manifest:
    """Return the recordings in a folder or a manifest, or the single one at `path`."""
    if not path.exists():
        raise InputError(f"{path} doesn't exist.")
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        manifest = read_corpus(path, subject=subject)
    else:
        manifest = Manifest(pd.DataFrame({"clip": [str(path)], "path": [path]}))
    if manifest.kind == "table":
        raise InputError(f"{path} holds features, and cries can only be found in audio.")
    for note in manifest.notes:
        warn(note)

    started, start_columns = gather_start_columns(manifest.clips)
    clips = manifest.clips
    # Where `start` is a time of day, it and its `end` are those of the recording, and mark no cry.
    times = {column.name: column.kind for column in find_time_columns(clips)}
    clock_columns = [name for name in start_columns if name in times]
    if clock_columns and list(times.values()).count("start") == 1:
        clock_columns = list(times)
    return replace(manifest, clips=clips.drop(columns=clock_columns).assign(**{STARTED: started}))


def _add_subjects(manifests: list[Manifest], pattern: str | None) -> list[Manifest]:
    """Take the subjects from the pattern, or else from each manifest, or else from names that hold a date."""
    with_subjects = []
    from_names: set[str] = set()
    for manifest in manifests:
        subjects = read_subjects(manifest.clips, pattern)
        if not subjects.any():
            subjects = manifest.clips["clip"].map(find_subject_in_name)
            from_names.update(filter(None, subjects))
        with_subjects.append(replace(manifest, clips=manifest.clips.assign(subject=subjects)))
    if from_names:
        warn(f"Subjects from the names: {abbreviate(sorted(from_names), 6)}. If that is wrong, give --subject-pattern.")
    return with_subjects


def _join_recordings(manifests: list[Manifest]) -> Manifest:
    """Return one manifest with a row for each recording, and without any given segments."""
    if not manifests:
        raise InputError("Give at least one file or folder.")
    tables = []
    for manifest in manifests:
        of_marks = (label_files.COLUMN, TIER, VOCAL_MATURITY, find_regions_column(manifest.clips))
        replaced = [name for name in manifest.clips if name in of_marks or TimeColumn.named(name)]
        tables.append(manifest.clips.drop(columns=replaced))
    clips = pd.concat(tables, ignore_index=True)
    clips = clips.assign(clip=clips["path"].map(str), path=clips["path"].map(Path.resolve))
    clips["subject"] = unify_subjects(clips["subject"])

    # One row is enough to say whose a recording is, or when it began.
    for name in ("subject", STARTED):
        given = clips[name].replace("", None).groupby(clips["path"])
        disputed = given.transform("nunique") > 1
        if disputed.any():
            names = abbreviate(clips["clip"][disputed].unique())
            warn(f"Listed twice with another `{name}`, so neither is used: {names}.")
        clips[name] = given.transform("first").mask(disputed).fillna("")

    # A recording's rows may differ, as those of its given segments do. Its cries get only what they agree on.
    annotations = clips.columns.difference(["clip", "path"])
    agreed = clips.groupby("path")[annotations].transform("nunique") == 1
    clips[annotations] = clips[annotations].where(agreed, "")

    skipped = [entry for manifest in manifests for entry in manifest.skipped]
    return Manifest(clips.drop_duplicates("path", ignore_index=True), skipped)


def _read_marks(
    manifests: list[Manifest], rated_folders: list[Path | None], finder: Cries, config: Config, fit: bool
) -> pd.DataFrame:
    """Return the recordings that have marks. Unusable marks are only warned of, unless an option needs them."""
    tables = [pd.DataFrame(columns=["clip", "path", "cries", "heard"])]
    notes: list[str] = []
    for manifest, rated in zip(manifests, rated_folders, strict=True):
        try:
            marked = read_marked_cries(combine_raters(manifest), config.tier)
            if rated:
                marked = keep_heard_cries(marked, rated, finder)
        except InputError as error:
            if fit or config.tier:
                raise
            notes.append(f"The detector is not scored against these marks. {error}")
            continue
        tables.append(marked.clips.filter(["clip", "path", "cries", "heard"]))
        notes += marked.notes

    for note in dict.fromkeys(notes):
        warn(note)
    clips = pd.concat(tables, ignore_index=True)
    clips["heard"] = clips["heard"].astype(object).where(clips["heard"].notna(), None)
    return clips.assign(path=clips["path"].map(Path.resolve)).drop_duplicates("path")


def _find_cries(recordings: Manifest, finder: Cries, store: FeatureStore, clock: Clock) -> tuple[pd.DataFrame, Diary]:
    """Return the recordings that could be read, and the diary of their cries."""
    clips = recordings.clips
    starts, notes = read_starts(clips, clock)
    for note in notes:
        warn(note)

    found = extract_features(clips[["path"]], ScoredCries(finder), store, "Finding cries", in_memory=True)
    for name, reason in recordings.skipped + list_unusable(clips, found.unusable):
        warn(f"Left out {name}: {reason}")
    if not found.recordings:
        raise InputError("None of the recordings could be read.")

    # A start that was not understood stays as it was written, so that it can be corrected in the new manifest.
    written = [start.isoformat() if start else cell for start, cell in zip(starts, clips[STARTED], strict=True)]
    clips = clips.assign(**{STARTED: written}).drop(list(found.unusable))
    table = pd.DataFrame(
        {
            "file": clips["path"].map(str),
            "subject": clips["subject"],
            "seconds": [recording.seconds for recording in found.recordings],
            "start": pd.Series(starts, dtype=object)[clips.index],
            "audio": [recording.audio_sha256 for recording in found.recordings],
        }
    )
    cries = pd.DataFrame(np.concatenate(list(found.values), dtype=float).round(3), columns=found.names)
    cries.insert(0, "file", table["file"].repeat(list(map(len, found.values))).to_numpy())
    return clips, Diary(table, cries)


def _list_cries(recordings: pd.DataFrame, diary: Diary) -> pd.DataFrame:
    """Return each cry's times, under the name by which its recording was given."""
    names = dict(zip(diary.recordings["file"], recordings["clip"], strict=True))
    return diary.list_cries().assign(file=diary.cries["file"].map(names))


def _measure_cries(cries: pd.DataFrame, store: FeatureStore) -> pd.DataFrame:
    """Return Praat's measures of the cries that have any. Without Praat there are no columns, and a note says so."""
    try:
        extractor = CryMeasures()
    except InputError as error:
        warn(f"cries.csv has each cry's times, but not its voice. {error}\nThat is Praat, which is under the GPL.")
        return pd.DataFrame(index=cries.index)

    cries = cries[cries["end"] - cries["start"] <= _MAX_SECONDS_MEASURED]
    clips = pd.DataFrame({"path": cries["file"].map(Path), "span": list(map(Span, cries["start"], cries["end"]))})
    found = extract_features(clips, extractor, store, "Measuring cries")
    names = extractor.feature_names()
    values = found.values.reshape(-1, len(names)).astype(float).round(3)
    return pd.DataFrame(values, cries.index.delete(list(found.unusable)), names).astype({"breaths": "Int64"})


def _score_detectors(
    marked: pd.DataFrame, finder: Cries, config: Config, store: FeatureStore, fit: bool
) -> tuple[pd.DataFrame, "FittedDetector | None"]:
    """Score the shipped detector against the marks, beside any given one and, with `fit`, a fitted one."""
    finders = {"shipped": Cries()}
    if finder != Cries():
        finders["given"] = finder
    outputs = {
        name: extract_features(marked, ScoredCries(each), store, "Finding cries", in_memory=True)
        for name, each in finders.items()
    }
    found = pd.DataFrame({name: output.values for name, output in outputs.items()}).map(lambda rows: rows[:, :2])
    found = pd.DataFrame({name: list(map(cut_to_heard, cries, marked["heard"])) for name, cries in found.items()})
    if not fit:
        return score_detectors(marked["cries"], found), None

    from cry_experiments.workflows.fit_detector import fit_further  # torch is slow to import

    properties = pd.DataFrame(map(vars, outputs["shipped"].recordings))
    marked = marked.assign(audio=properties["audio_sha256"], **properties[["file_sha256", "seconds"]])
    fitted = fit_further(marked, found, finder.detector, config, store)
    return fitted.scores, fitted


def _write_folder(folder: Path, recordings: pd.DataFrame, diary: Diary, cries: pd.DataFrame, finder: Cries) -> None:
    """Write the tables. The two that are manifests also get the recordings' annotations that aren't empty."""
    annotations = recordings.set_index(diary.recordings["file"]).fillna("")
    annotations = annotations.drop(columns=["clip", "path", "file", "span"], errors="ignore")
    annotations = annotations.loc[:, annotations.any()]

    def annotated(table: pd.DataFrame) -> pd.DataFrame:
        return table.join(annotations, on="file", suffixes=("", "_of_recording"))

    label_paths = [f"./{stem.as_posix()}.txt" for stem in output_stems(list(recordings["path"])).values()]
    tables = {
        "manifest.csv": annotated(diary.recordings[["file"]].assign(**{label_files.COLUMN: label_paths})),
        "recordings.csv": diary.list_recordings(),
        "by_day.csv": diary.by_day,
        "episodes.csv": diary.episodes,
        "cries.csv": annotated(cries.assign(file=diary.cries["file"])),
    }
    for name, table in tables.items():
        (folder / name).write_text(format_csv(table, missing="NA"), encoding="utf-8")
    description = {"format_version": FORMAT_VERSION, "detector": dict(finder.settings)}
    (folder / DESCRIPTION_FILE).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


def _write_recordings(folder: Path, diary: Diary, pictures: bool, workers: Workers) -> None:
    """Write each recording's label file and, with `pictures`, its spectrogram and its infant's diary."""
    stems = output_stems(list(map(Path, diary.recordings["file"])))
    spans = {Path(file): list(map(Span, rows["start"], rows["end"])) for file, rows in diary.cries.groupby("file")}
    max_workers = len(stems) // _MIN_PICTURES_PER_WORKER if pictures else 1
    with workers.at_most(max_workers).start() as executor, progress_bar("Writing") as advance:
        futures = [
            executor.submit(_write_recording, path, spans.get(path, []), folder / stem, pictures)
            for path, stem in stems.items()
        ]
        for done, future in enumerate(futures, start=1):
            future.result()
            advance(done, len(futures))
    if pictures:
        for name, picture in diary.pictures():
            (folder / name).write_bytes(picture)


def _write_recording(recording: Path, spans: list[Span], stem: Path, pictures: bool) -> None:
    """Write a recording's label file and, with `pictures`, the pages of its spectrogram."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.txt").write_text(label_files.format_audacity_labels(spans), encoding="utf-8")
    if not pictures:
        return
    title = f"{recording.name}: {count_noun(len(spans), 'cry unit')}"
    for number, page in enumerate(plot_spectrograms(Stream(recording), spans, title), start=1):
        suffix = ".png" if number == 1 else f".page{number}.png"
        Path(f"{stem}{suffix}").write_bytes(page)


def _log_folder(folder: Path, detector_run_id: str | None) -> None:
    """Log the folder to the run that `mlflow run` has made, which is the detector's if one was fitted."""
    # Otherwise MLflow's slow import is not needed.
    from cry_experiments.tracking.client import connect
    from cry_experiments.tracking.runs import Run, new_run

    run = Run(connect(), detector_run_id) if detector_run_id else new_run("segment", "segment")
    run.log_folder(folder)
