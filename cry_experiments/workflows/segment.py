"""`cry segment`: finds cries, scores them against any marks, and writes them out for correction by ear."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import progress_bar, warn
from cry_experiments.common.text import abbreviate, count_noun, format_csv
from cry_experiments.config import Config, Segmentation
from cry_experiments.data.extraction import extract_features
from cry_experiments.data.manifest import Manifest, NoCry
from cry_experiments.data.marks import label_files
from cry_experiments.data.marks.listed_segments import TIER
from cry_experiments.data.marks.marked_cries import read_marked_cries
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.segmentation import cut_recordings
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.data.tables.columns import TimeColumn
from cry_experiments.evaluation.detection import score_detectors
from cry_experiments.reports.recording_plots import plot_spectrograms
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.workflows.folders import check_empty_folder, numbered_folder, output_stems
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.result import Result
from feature_store.audio import Span, Stream
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers
from feature_store.segmenters.cries import Cries
from feature_store.store import FeatureStore

_USUAL_FOLDER = "cry-segments"


@dataclass(frozen=True)
class FoundCries(Result):
    cries: pd.DataFrame
    """`file`, `start` and `end`."""
    without_a_cry: list[str]
    folder: Path
    labelled: bool
    scores: pd.DataFrame | None = None
    """If any recordings have marked cries: `frame_f1` and `event_f1` against them, for each detector."""
    marked_recordings: int = 0
    run_id: str | None = None
    """Of the detector that was fitted, for `--detector`."""
    verdict: str | None = None
    """Whether that one is any better."""

    def as_json(self) -> list[dict[str, Any]]:
        return self.cries.to_dict("records")

    def summary(self) -> Summary:
        seconds = (self.cries["end"] - self.cries["start"]).sum()
        recordings = count_noun(self.cries["file"].nunique(), "recording")
        if len(self.cries):
            yield f"{count_noun(len(self.cries), 'cry unit')} in {recordings}, {seconds:,.1f} s in all."
        if self.without_a_cry:
            yield f"No cry in {abbreviate(self.without_a_cry)}."
        if self.scores is not None:
            yield f"Against the marks in {count_noun(self.marked_recordings, 'recording')}, where all else counts as no cry:"
            yield self.scores.set_axis(["Frame F1", "Event F1"], axis=1).reset_index(names="Detector")
        if self.verdict:
            yield Headline(self.verdict)
            yield f"Run {self.run_id} has it, fitted to all of the marks. To use it, add --detector {self.run_id}"
        yield f"{self.folder} has cries.csv, and a label file for each recording."
        yield "Correct the label files in Audacity if need be. Its manifest.csv follows them. Next:"
        command = "train --data" if self.labelled else "predict --segment given MODEL_URI"
        yield f"  cry {command} {shlex.quote(str(self.folder))}"


def segment(paths: list[Path], config: Config, out: str | Path | None, pictures: bool, fit: bool) -> FoundCries:
    folder, workers = check_empty_folder(out) if out else numbered_folder(_USUAL_FOLDER), make_workers(config)
    store, finder, listed = open_feature_store(workers), make_feature_spec(config).cry_finder, list(map(_listed, paths))
    recordings, marked = _recordings(listed), _marked(listed, config, fit)
    found = cut_recordings(recordings, Segmentation(segment="cries"), finder, store)
    failures = [skipped for skipped in found.skipped if not isinstance(skipped, NoCry)]
    for name, reason in failures:
        warn(f"Left out {name}: {reason}")
    readable = recordings.clips[~recordings.clips["clip"].isin([name for name, _ in failures])]
    if readable.empty:
        raise InputError("None of the recordings could be read.")

    clips = found.clips.reset_index(drop=True)
    cries = clips[["file"]].join(pd.DataFrame(list(clips["span"]), columns=["start", "end"]))
    labelled = "label" in readable and readable["label"].replace("", None).nunique() > 1
    result = FoundCries(cries, sorted(set(readable["clip"]) - set(cries["file"])), folder, labelled)
    launched, run = "MLFLOW_RUN_ID" in os.environ, None  # otherwise MLflow's slow import is not needed
    marked = marked[marked["path"].isin(readable["path"])].reset_index(drop=True)
    if any(marked["cries"]):
        marked, compared = _found_by_each(marked, finder, store)
        result = replace(result, scores=score_detectors(marked["cries"], compared), marked_recordings=len(marked))
        if fit:
            from cry_experiments.workflows.fit_detector import fit_further

            fitted = fit_further(marked, compared, finder.detector, config, store)
            run, result = (
                fitted.run,
                replace(result, scores=fitted.scores, run_id=fitted.run.id, verdict=fitted.verdict),
            )
    elif fit or config.tier:
        raise InputError(
            f"{'--fit' if fit else '--tier'} needs marked cries, and these recordings have none. Put a label file "
            "(.txt, .TextGrid or .eaf) beside each under its name, or give a manifest `start` and `end`, or "
            "`label_file`. `cry segment` alone writes label files for you to correct."
        )

    stems = output_stems(list(readable["path"]))
    named = pd.DataFrame({label_files.COLUMN: [f"./{stem.as_posix()}.txt" for stem in stems.values()]})
    folder.mkdir(parents=True, exist_ok=True)
    for name, manifest in {
        "cries": _manifest(clips, cries[["start", "end"]]),
        "manifest": _manifest(readable, named),
    }.items():
        (folder / f"{name}.csv").write_text(format_csv(manifest), encoding="utf-8")
    _write_each({path: folder / stem for path, stem in stems.items()}, clips, pictures, workers)
    if launched:
        from cry_experiments.tracking.runs import new_run

        (run or new_run("segment", "segment")).log_folder(folder)
    return result


def _listed(path: Path) -> Manifest:
    if not path.exists():
        raise InputError(f"{path} doesn't exist.")
    is_corpus = path.is_dir() or path.suffix.lower() in SUFFIXES
    listed = read_corpus(path) if is_corpus else Manifest(pd.DataFrame({"clip": [str(path)], "path": [path]}))
    if listed.kind == "table":
        raise InputError(f"{path} holds features, and cries can only be found in audio.")
    for note in listed.notes:
        warn(note)
    return listed


def _marked(listed: list[Manifest], config: Config, fit: bool) -> pd.DataFrame:
    """Gives the recordings that have marks. Unless those are asked for, cries are found even if they are unusable."""
    tables, notes = [pd.DataFrame(columns=["clip", "path", "cries"])], list[str]()
    for manifest in listed:
        try:
            marked = read_marked_cries(manifest, config.tier)
        except InputError as error:
            if fit or config.tier:
                raise
            notes.append(f"The detector is not scored against these marks. {error}")
            continue
        if fit and len(marked.clips):
            from cry_experiments.workflows.fit_detector import with_subjects  # torch is slow to import

            marked = with_subjects(marked, config)
        tables.append(marked.clips.filter(["clip", "path", "cries", "subject"]))
        notes += marked.notes
    for note in dict.fromkeys(notes):
        warn(note)
    clips = pd.concat(tables, ignore_index=True)
    return clips.assign(path=clips["path"].map(Path.resolve)).drop_duplicates("path")


def _found_by_each(marked: pd.DataFrame, finder: Cries, store: FeatureStore) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Gives the recordings with their digests, and the cries found in them by the shipped detector and a given one."""
    finders = {"shipped": Cries()} | ({} if finder == Cries() else {"given": finder})
    found = {
        name: extract_features(marked, own, store, "Finding cries", in_memory=True) for name, own in finders.items()
    }
    heard = pd.DataFrame(map(vars, found["shipped"].recordings))
    marked = marked.assign(audio=heard["audio_sha256"], file_sha256=heard["file_sha256"])
    return marked, pd.DataFrame({name: own.values for name, own in found.items()})


def _recordings(listed: list[Manifest]) -> Manifest:
    if not listed:
        raise InputError("Give at least one file or folder.")
    clips = pd.concat([own.clips.drop(columns=_given_segments(own.clips)) for own in listed], ignore_index=True)
    clips = clips.assign(clip=clips["path"].map(str), path=clips["path"].map(Path.resolve))
    # A recording's rows may differ, as those of its given segments do. Its cries get only what they agree on.
    others = clips.columns.difference(["clip", "path"])
    clips[others] = clips[others].where(clips.groupby("path")[others].transform("nunique") == 1, "")
    return Manifest(clips.drop_duplicates("path"), [each for own in listed for each in own.skipped])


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
    Path(f"{stem}.txt").write_text(label_files.format_audacity_labels(spans), encoding="utf-8")
    title = f"{recording.name}: {count_noun(len(spans), 'cry unit')}"
    for number, page in enumerate(plot_spectrograms(Stream(recording), spans, title) if pictures else (), start=1):
        Path(f"{stem}.png" if number == 1 else f"{stem}.page{number}.png").write_bytes(page)
