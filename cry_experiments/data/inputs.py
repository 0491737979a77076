"""Reads what a model is asked about: recordings, folders, manifests and tables, with no need of labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.data.annotations import read_subjects
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.marks.given_segments import find_mark_columns, lists_segments
from cry_experiments.data.readers import (
    DATA_FRAME,
    describe_unread_files,
    is_table,
    is_table_folder,
    read_corpus,
    read_frame,
)
from cry_experiments.data.subject_lists import record_inputs
from cry_experiments.data.tables import SUFFIXES
from feature_store.audio import find_audio
from feature_store.errors import InputError


def read_inputs(
    inputs: list[Path | pd.DataFrame], takes_audio: bool, is_cut: bool, by_subject: bool, subject: str | None = None
) -> tuple[list[Manifest], list[Skipped]]:
    """Return a manifest for each input that could be read, and a reason for each of the rest.

    `takes_audio` is false for a model of tables. `is_cut` and `by_subject` say whether a folder's manifest is needed
    for its segments, or for its subjects. `subject` names their column.
    """
    manifests: list[Manifest] = []
    failures: list[Skipped] = []
    for source in inputs:
        try:
            if isinstance(source, pd.DataFrame):
                manifest = read_frame(source, label=None, subject=subject)
                manifests.append(_keep_audio_columns(manifest, "The DataFrame") if takes_audio else manifest)
            elif not takes_audio and (source.suffix.lower() in SUFFIXES or is_table_folder(source)):
                manifests.append(read_corpus(source, label=None, subject=subject))
            else:
                manifests.append(_read_audio(source, is_cut, by_subject, subject))
        except InputError as error:
            failures.append(Skipped(str(source) if isinstance(source, Path) else DATA_FRAME, str(error)))

    if not manifests:
        raise InputError(" ".join(reason for _, reason in failures) or "Give at least one file or folder.")
    record_inputs(manifests, inputs)
    return manifests, failures


def batch_manifests(manifests: list[Manifest]) -> Iterator[Manifest]:
    """Yield each table, and then all of the audio as one manifest, so that the workers start once."""
    yield from (manifest for manifest in manifests if manifest.kind == "table")

    audio = [manifest for manifest in manifests if manifest.kind == "audio"]
    if audio:
        # `find_subjects` reads the subjects. Without them, a file that two inputs list is one row.
        clips = pd.concat([manifest.clips for manifest in audio]).drop(columns="subject", errors="ignore")
        skipped = [entry for manifest in audio for entry in manifest.skipped]
        notes = [note for manifest in audio for note in manifest.notes]
        yield Manifest(clips.fillna("").drop_duplicates(), skipped, notes)


def find_subjects(manifests: list[Manifest], pattern: str | None) -> pd.Series:
    """Return the subject of each clip, indexed by its name. The spellings of one id are one subject, as in training."""
    subjects = pd.concat(
        [read_subjects(manifest.clips, pattern).set_axis(manifest.clips["clip"]) for manifest in manifests]
    )
    missing = subjects.index[subjects == ""]
    if len(missing):
        raise InputError(
            f"--by-subject needs the subject of {abbreviate(missing)}. "
            "Give a manifest with a `subject` column, --subject or --subject-pattern."
        )

    subjects = subjects.groupby(subjects.map(subject_key).to_numpy()).transform("first")
    subjects_per_name = subjects.groupby(level=0).nunique()
    ambiguous = subjects_per_name.index[subjects_per_name > 1]
    if len(ambiguous):
        raise InputError(
            f"--by-subject finds more than one subject for {abbreviate(ambiguous)}. Give one table at a time."
        )
    return subjects[~subjects.index.duplicated()]


def _read_audio(path: Path, is_cut: bool, by_subject: bool, subject: str | None) -> Manifest:
    """List the audio at a path.

    A folder's manifest is read only for what the files can't say: where segments are, or whose they are.
    """
    if path.is_dir():
        files = find_audio(path)
    elif path.suffix.lower() in SUFFIXES:
        files = []
    else:
        files = [path]

    may_need_manifest = is_cut or by_subject or not files
    if may_need_manifest and is_table(path):  # a table itself, or a folder with a manifest
        listed = _keep_audio_columns(read_corpus(path, label=None, subject=subject), str(path))
        gives_segments = is_cut and lists_segments(listed.clips)
        gives_subjects = by_subject and "subject" in listed.clips
        if not files or gives_segments or gives_subjects:
            return listed
    if not files:
        raise InputError(f"There is no audio in {path}.")

    notes = describe_unread_files(path, [*files, *path.glob("manifest.*")]) if path.is_dir() else []
    return Manifest(pd.DataFrame({"clip": map(str, files), "path": map(Path.absolute, files)}), notes=notes)


def _keep_audio_columns(manifest: Manifest, name: str) -> Manifest:
    """Keep each row's path, subject and marks, and name the clip after its path."""
    if manifest.kind == "table":
        raise InputError(f"{name} holds features, and this model takes audio.")
    clips = manifest.clips.filter(["path", "subject", *find_mark_columns(manifest.clips)])
    return replace(manifest, clips=clips.assign(clip=clips["path"].map(str)))
