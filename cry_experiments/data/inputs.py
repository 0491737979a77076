"""What a model is asked about: recordings, folders, manifests and tables, with no need of labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.data.annotations import subjects_of
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.marks.given_segments import lists_segments, segment_columns
from cry_experiments.data.readers import read_corpus, table, table_folder
from cry_experiments.data.readers.folders import other_files, other_files_notes
from cry_experiments.data.sources import locate
from cry_experiments.data.tables import SUFFIXES
from feature_store.audio import find_audio
from feature_store.errors import InputError


def read_inputs(
    inputs: list[Path | pd.DataFrame], takes_audio: bool, is_cut: bool, by_subject: bool
) -> tuple[list[Manifest], list[Skipped]]:
    """Gives what could be read, and a reason for each of the rest."""
    manifests, failures = list[Manifest](), list[Skipped]()
    for own in inputs:
        try:
            if isinstance(own, pd.DataFrame):
                manifest = locate(own).read(None)
                manifests.append(_listed_audio(manifest, "The DataFrame") if takes_audio else manifest)
            elif not takes_audio and (own.suffix.lower() in SUFFIXES or table_folder.accepts(own)):
                manifests.append(read_corpus(own, None))
            else:
                manifests.append(_audio_at(own, is_cut, by_subject))
        except InputError as error:
            failures.append(Skipped(str(own) if isinstance(own, Path) else "DataFrame", str(error)))
    if not manifests:
        raise InputError(" ".join(reason for _, reason in failures) or "Give at least one file or folder.")
    return manifests, failures


def batch_manifests(manifests: list[Manifest]) -> Iterator[Manifest]:
    """Gives each table, and then all of the audio as one, so that the workers start once."""
    yield from (own for own in manifests if own.kind == "table")
    if audio := [own for own in manifests if own.kind == "audio"]:
        clips = pd.concat([own.clips for own in audio]).drop(columns="subject", errors="ignore")
        skipped, notes = [each for own in audio for each in own.skipped], [each for own in audio for each in own.notes]
        yield Manifest(clips.fillna("").drop_duplicates(), skipped, notes)


def find_subjects(manifests: list[Manifest], pattern: str | None) -> pd.Series:
    """Gives the subject of each clip, by its name. The spellings of one id are one subject, as in training."""
    subjects = pd.concat([subjects_of(own.clips, pattern).set_axis(own.clips["clip"]) for own in manifests])
    if len(lacking := subjects.index[subjects == ""]):
        raise InputError(
            f"--by-subject needs the subject of {abbreviate(lacking)}. "
            "Give a manifest with a `subject` column, or --subject-pattern."
        )
    subjects = subjects.groupby(subjects.map(subject_key).to_numpy()).transform("first")
    if len(shared := (own := subjects.groupby(level=0).nunique()).index[own > 1]):
        raise InputError(
            f"--by-subject finds more than one subject for {abbreviate(shared)}. Give one table at a time."
        )
    return subjects[~subjects.index.duplicated()]


def _audio_at(path: Path, is_cut: bool, by_subject: bool) -> Manifest:
    """Reads a folder's manifest only for what the files can't say: where segments are, or whose they are."""
    files = find_audio(path) if path.is_dir() else [] if path.suffix.lower() in SUFFIXES else [path]
    if (is_cut or by_subject or not files) and table.accepts(path):
        listed = _listed_audio(read_corpus(path, None), str(path))
        if not files or (is_cut and lists_segments(listed.clips)) or (by_subject and "subject" in listed.clips):
            return listed
    if not files:
        raise InputError(f"There is no audio in {path}.")
    notes = other_files_notes(other_files(path, [*files, *path.glob("manifest.*")])) if path.is_dir() else []
    return Manifest(pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)}), notes=notes)


def _listed_audio(manifest: Manifest, name: str) -> Manifest:
    if manifest.kind == "table":
        raise InputError(f"{name} holds features, and this model takes audio.")
    clips = manifest.clips.filter(["path", "subject", *segment_columns(manifest.clips)])
    return replace(manifest, clips=clips.assign(clip=clips["path"].map(str)))
