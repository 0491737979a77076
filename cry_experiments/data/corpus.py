"""The `Corpus`, and the one way to it: read, annotate, extract, and look for duplicates."""

import gzip
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.paths import code_fingerprint, copies_folder
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config
from cry_experiments.data.annotations import annotate
from cry_experiments.data.covariates import annotate_with_numbers, parse_covariates
from cry_experiments.data.extraction import extract_per_recording
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import add_groups, bare_id, link_groups, recording_digests
from cry_experiments.data.labels import label_keys, list_classes
from cry_experiments.data.manifest import Conflicting, Manifest, Skipped, get_spans
from cry_experiments.data.marks.given_segments import apply_marks, check_marks_are_readable, require_marks
from cry_experiments.data.metadata import METADATA_PREFIX, drop_feature_columns, get_metadata, select_shareable_metadata
from cry_experiments.data.raters import combine_raters
from cry_experiments.data.relocation import find_logged_clips
from cry_experiments.data.sources import Source, locate
from cry_experiments.data.subject_lists import record_subjects
from cry_experiments.data.table_features import in_opensmile_set, match_columns
from feature_store.errors import InputError
from feature_store.fingerprints import Peaks
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.recording_statistics import SECONDS_PER_ROW, RecordingStatistics
from feature_store.runtime.files import arrays_digest, atomic_write, mark_used, short_digest
from feature_store.store import FeatureStore

# The columns in which an exported table names its audio.
AUDIO_DIGEST = "audio_sha256"
RECORDING_DIGEST = "recording_sha256"


@dataclass(frozen=True, kw_only=True)
class Corpus(Manifest):
    """A manifest that is ready to train on, as `load_corpus` returns it.

    Every clip is usable and labelled, and its index in `clips` is its row in `features`. The clips are ordered by
    their content alone, so that moving files changes no result. Beside a manifest's columns, they have:

    - `label`: a class as text, or in a regression a float;
    - `subject`: the infant's id, or "";
    - `partition`: `development` or `test`;
    - `fold`: the fold that the corpus gives, as text, or "";
    - `recording`: a digest that a file's segments and its duplicates share;
    - `copied`: whether another file is a duplicate of its file;
    - `group`: its subject, joined with any other that has the same recording.

    Attributes:
        spec: Extracts exactly these features again.
        conflicting: The clips that were left out because the same audio has another label.
        metadata: All of the corpus's other columns, for the checks. `clips` has only those that may go to a tracking
            store.
        peaks: The spectrogram peaks of each recording by its digest, which identify duplicates. A table has none.
        statistics: The `RecordingStatistics` at each row of `features`. A table has none.
    """

    source: Source
    spec: FeatureSpec
    conflicting: pd.DataFrame
    metadata: pd.DataFrame
    peaks: pd.Series
    statistics: np.ndarray

    @property
    def classes(self) -> list[str]:
        """The classes in order. A regression has none."""
        return list_classes(self.clips["label"])

    @property
    def has_subjects(self) -> bool:
        """Whether every clip has a subject."""
        return bool((self.clips["subject"] != "").all())

    @property
    def fingerprint(self) -> str:
        """A digest of the clips' audio, labels and subjects, whatever their names and order."""
        clips = self.clips
        rows = zip(clips["audio"], label_keys(clips["label"]), clips["subject"].map(bare_id), strict=True)
        return short_digest(sorted(rows))

    @property
    def other_columns(self) -> pd.DataFrame:
        """The metadata that people wrote, without the prefix, and without the digests of an exported table."""
        return get_metadata(self.metadata).drop(columns=[AUDIO_DIGEST, RECORDING_DIGEST], errors="ignore")

    @property
    def unvetted_columns(self) -> list[str]:
        """The features of a table that could be anything, such as a clinical score."""
        if self.kind == "audio":
            return []
        names = self.feature_names
        is_vetted = in_opensmile_set(names) | match_columns(names, self.spec.use_columns)
        return np.array(names)[~is_vetted].tolist()

    def all_notes(self, skipped: list[Skipped]) -> list[str]:
        """Return what every report says about the corpus, and about the clips that a run left out."""
        notes: list[str] = []
        if self.source.synthetic:
            notes.append("This corpus is synthetic: its scores say nothing about real cries.")
        if skipped:
            listed = abbreviate(f"{clip} ({reason})" for clip, reason in skipped)
            notes.append(f"{count_noun(len(skipped), 'clip')} left out, all listed in skipped.csv: {listed}.")
        if withheld := [name for name in self.other_columns if METADATA_PREFIX + name not in self.clips]:
            notes.append(
                f"Not logged, as they may identify someone: the columns {abbreviate(withheld, 8)}. See --log-columns."
            )
        return notes + self.notes

    def describe(self) -> str:
        """Return its size and its classes, with a few subjects of each for the user to check."""
        subjects = count_noun(len(set(self.clips["subject"]) - {""}), "known subject")
        features = f"{count_noun(len(self.feature_names), 'feature')} ({self.spec.features})"
        lines = [f"{self.source.title}: {count_noun(len(self.clips), 'clip')} from {subjects}, {features}"]

        if not self.classes:
            lowest, median, highest = self.clips["label"].quantile([0, 0.5, 1])
            lines.append(f"  labels from {lowest:g} to {highest:g}, with a median of {median:g}")
        for name in self.classes:
            class_subjects = self.clips["subject"][self.clips["label"] == name]
            line = f"  {name}: {count_noun(len(class_subjects), 'clip')}"
            if ids := sorted(set(class_subjects) - {""}):
                line += f" from {abbreviate(map(_shorten_id, ids))}"
            lines.append(line)
        return "\n".join(lines)


def load_corpus(
    config: Config, spec: FeatureSpec, store: FeatureStore, check: Callable[[pd.DataFrame], object] | None = None
) -> Corpus:
    """Load the corpus that `config.data` names, with the features of the `spec`.

    `check` is given the labelled clips, so that it can refuse them before anything is extracted.
    """
    source = locate(config.data)
    manifest = read_labelled_clips(source, config, spec)
    if config.manifest and manifest.kind == "table":  # its features have been chosen
        spec = replace(spec, names=manifest.feature_names)
    if check is not None:
        check(manifest.clips)
    listed = manifest.listed
    record_subjects(manifest, source.path)
    manifest = spec.extract(manifest, store.with_by_products(Peaks(), RecordingStatistics()))
    _require_clips(source, manifest)

    peaks = pd.Series(dtype=object)
    statistics = np.empty((0, 0))
    if manifest.kind == "audio":
        peaks = extract_per_recording(manifest.clips, Peaks(), store, "Listening for copies")
        statistics = _extract_statistics(manifest.clips, store)
    clips = add_groups(link_duplicates(manifest.clips, peaks))
    clips = clips.sort_values(["audio", "subject", "clip"], key=lambda column: column.map(casefold))

    is_conflicting = clips.groupby("audio")["label"].transform("nunique") > 1
    conflicting = clips[is_conflicting]
    manifest = replace(manifest, clips=clips[~is_conflicting], skipped=manifest.skipped + _list_conflicts(conflicting))
    _require_clips(source, manifest)

    named_columns = (*config.use_columns, *config.confounds, *config.log_columns)
    clips = drop_feature_columns(manifest.clips, manifest.feature_names, keep=named_columns)
    metadata = clips.filter(regex=f"^{METADATA_PREFIX}")
    shareable = select_shareable_metadata(clips, config.log_columns)
    manifest = replace(manifest, clips=clips.drop(columns=metadata.columns).join(shareable), listed=listed)

    corpus = Corpus(
        **vars(manifest),
        source=source,
        spec=spec.resolved(manifest),
        conflicting=conflicting,
        metadata=metadata,
        peaks=peaks,
        statistics=statistics,
    )
    say(corpus.describe())
    return corpus


def read_labelled_clips(source: Source, config: Config, spec: FeatureSpec) -> Manifest:
    """Return the source's labelled clips, in the segments that it marks. No audio is decoded yet."""
    if config.manifest:
        return find_logged_clips(source, config, spec)
    manifest = combine_raters(source.read(config.label, config.subject), config)
    manifest = apply_marks(manifest, spec.segmentation, config.label, config.classes)
    if manifest.kind == "audio" and (config.use_columns or config.ignore_columns):
        raise InputError(
            f"--use-columns and --ignore-columns choose among a table's features, and {source.name} is audio. "
            "Leave them out, or train on a table from `cry store export`."
        )
    check_marks_are_readable(manifest)
    require_marks(manifest, config)
    manifest = annotate(annotate_with_numbers(manifest, config.covariates), config)
    parse_covariates(manifest.clips, config)  # an unfit one is refused now, before extraction
    return manifest


def _extract_statistics(clips: pd.DataFrame, store: FeatureStore) -> np.ndarray:
    """Return a row for each clip. A segment holds no pauses, so it gets the row of its recording that it starts in."""
    by_recording = extract_per_recording(clips, RecordingStatistics(), store, "Listening to the background")
    statistics: list[np.ndarray] = []
    for rows, span in zip(by_recording[recording_digests(clips["audio"])], get_spans(clips), strict=True):
        row = int(span.start // SECONDS_PER_ROW) if span else 0
        statistics.append(rows[min(row, len(rows) - 1)])
    return np.array(statistics)


def _list_conflicts(conflicting: pd.DataFrame) -> list[Skipped]:
    skipped: list[Skipped] = []
    for _, duplicates in conflicting.groupby("audio"):
        names = duplicates["clip"] + " (" + duplicates["label"].astype("str") + ")"
        reason = f"conflicting labels: the same audio is {abbreviate(names)}"
        skipped += [Conflicting(clip, reason) for clip in duplicates["clip"]]
    return skipped


def _require_clips(source: Source, manifest: Manifest) -> None:
    if manifest.clips.empty:
        reasons = abbreviate(f"{clip} ({reason})" for clip, reason in manifest.skipped)
        left_out = f"{count_noun(len(manifest.skipped), 'clip')} left out: {reasons}"
        raise InputError(f"{source.path} has no usable, labelled clips. {left_out}.")


def link_duplicates(clips: pd.DataFrame, peaks: pd.Series) -> pd.DataFrame:
    """Add `recording`, which a file's segments and its duplicates share, and `copied`: whether it has a duplicate.

    `peaks` has the spectrogram peaks of each recording by its digest, and is empty for a table. Whole recordings are
    compared, and not their segments, or one alarm would tie together all infants of a ward.
    """
    recordings = recording_digests(clips["audio"])
    metadata = get_metadata(clips)
    if len(peaks):
        duplicates = peaks.index.to_series().groupby(np.array(_find_duplicate_groups(peaks)))
        recordings = recordings.map(duplicates.transform("min"))
    elif AUDIO_DIGEST in metadata and metadata[AUDIO_DIGEST].all():
        # The rows of an exported table get the folds that their audio does.
        exported = metadata.get(RECORDING_DIGEST, recording_digests(metadata[AUDIO_DIGEST]))
        recordings = exported.groupby(link_groups(exported, recordings)).transform("min")
        clips = clips.assign(audio=metadata[AUDIO_DIGEST])
    elif "file" in clips:
        recordings = link_groups(recordings, clips["file"])

    files = clips.get("file", clips.index.to_series())
    return clips.assign(recording=recordings, copied=files.groupby(recordings).transform("nunique") > 1)


def _find_duplicate_groups(peaks: pd.Series) -> list[int]:
    """Search the same recordings only once, and cache the result. It is gzipped for the sake of the checksum."""
    key = short_digest([arrays_digest(peaks), list(map(len, peaks)), code_fingerprint()])
    path = copies_folder() / f"{key}.json.gz"
    mark_used(path)
    with suppress(OSError, EOFError, ValueError, zlib.error):
        return json.loads(gzip.decompress(path.read_bytes()))

    with threadpool_limits(1):  # the matrices are so small that threads mostly wait for each other
        groups = group_duplicates(list(peaks))
    with suppress(OSError), atomic_write(path) as temporary:  # a read-only CRY_HOME still serves
        temporary.write_bytes(gzip.compress(json.dumps(groups).encode()))
    return groups


def _shorten_id(subject: str) -> str:
    return subject if len(subject) <= 14 else f"{subject[:6]}…{subject[-6:]}"
