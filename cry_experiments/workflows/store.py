"""`cry extract` fills the feature store. `cry store` lists, verifies and compacts it, and exports its features."""

import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.paths import checkpoints_folder, copies_folder, list_stored, open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.corpus import AUDIO_DIGEST, RECORDING_DIGEST, Corpus, load_corpus
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.marks.given_segments import apply_marks, require_marks
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX, find_possible_confounds
from cry_experiments.data.raters import combine_raters
from cry_experiments.data.sources import locate
from cry_experiments.data.subject_lists import read_subject_lists, record_subjects
from cry_experiments.evaluation.confounds import drop_joint_shortcut
from cry_experiments.reports.terminal import Summary
from cry_experiments.workflows.resources import make_feature_spec, make_workers, name_launcher_run
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError
from feature_store.fingerprints import Peaks
from feature_store.maintenance import compact, list_stored_sets, remove_rows, remove_unused_parts
from feature_store.parts import part_paths
from feature_store.recording_statistics import RecordingStatistics
from feature_store.runtime.files import atomic_write
from feature_store.segmenters.cries import Cries, CryScore
from feature_store.segmenters.windows import Windows

_SECONDS_IN_A_DAY = 24 * 3600
_SECONDS_TO_KEEP_CHECKPOINTS = 7 * _SECONDS_IN_A_DAY
_DAYS_TO_KEEP_SEARCHES = 30
_AUXILIARY_SETS = {Peaks.name, RecordingStatistics.name, Cries.name, CryScore.name, Windows.name}
"""The stored sets that are no features for a model."""


@dataclass(frozen=True)
class Extraction(Result):
    """How many clips were extracted, were already stored, or were left out."""

    extracted: int
    cached: int
    skipped: int
    reasons: dict[str, str]
    """For each clip that was left out, the reason."""
    notes: list[str]

    def summary(self) -> Summary:
        yield from self.notes
        for clip, reason in self.reasons.items():
            yield f"Left out {clip}: {reason}"
        yield f"{self.extracted:,} extracted, {self.cached:,} already stored, {self.skipped:,} left out."


@dataclass(frozen=True)
class StoreContents(Result):
    """The feature store's folder, and a description of each set in it."""

    root: Path
    sets: list[dict[str, Any]]

    def summary(self) -> Summary:
        yield f"{count_noun(len(self.sets), 'feature set')} in {self.root}"
        if self.sets:
            yield pd.DataFrame(
                {
                    "Set": entry["extractor"],
                    "Clips": entry["clips"],
                    "Features": entry["features"],
                    "MB": str(entry["megabytes"]),
                    "Folder": entry["folder"].name,
                }
                for entry in self.sets
            )
        auxiliary = sorted(_AUXILIARY_SETS & {entry["extractor"] for entry in self.sets})
        if auxiliary:
            yield f"These sets only serve to check corpora and to cut recordings: {', '.join(auxiliary)}."


@dataclass(frozen=True)
class Verification(Result):
    """How many of the store's parts were checked, and which are damaged."""

    parts: int
    damaged: list[Path]

    @property
    def exit_status(self) -> int:
        """1 if any part is damaged."""
        return 1 if self.damaged else 0

    def summary(self) -> Summary:
        for path in self.damaged:
            yield f"Damaged: {path}"
        yield f"{count_noun(self.parts, 'part')} checked, {len(self.damaged):,} damaged."
        if self.damaged:
            yield "Their rows are not used, and are extracted again. `cry store compact` removes the files."


@dataclass(frozen=True)
class Compaction(Result):
    """How many parts were merged, and how much that was damaged, stale or unused was removed."""

    parts_before: int
    parts_after: int
    damaged_removed: int
    checkpoints_removed: int
    searches_removed: int
    """How many remembered searches for duplicates were removed."""
    rows_removed: int
    """How many rows of features were removed for being unused."""
    megabytes_removed: float

    def summary(self) -> Summary:
        damaged = count_noun(self.damaged_removed, "damaged part")
        stale = count_noun(self.checkpoints_removed, "stale checkpoint")
        yield f"{count_noun(self.parts_before, 'part')} became {self.parts_after:,}. Removed {damaged} and {stale}."
        if self.rows_removed or self.searches_removed:
            rows = f"{count_noun(self.rows_removed, 'row')} of features ({self.megabytes_removed:,.1f} MB)"
            searches = count_noun(self.searches_removed, "remembered check")
            yield f"Unused, and removed: {rows}, and {searches} for copies."


@dataclass(frozen=True)
class Export(Result):
    """The table that was written, with its numbers of clips and of features."""

    path: Path
    clips: int
    features: int

    def summary(self) -> Summary:
        yield f"{self.path} has {count_noun(self.clips, 'clip')} and {count_noun(self.features, 'feature')}."


def extract(config: Config) -> Extraction:
    """Extract the features of every clip, labelled or not."""
    name_launcher_run("extract")
    spec = make_feature_spec(config)
    source = locate(config.data)
    manifest = apply_marks(combine_raters(source.read(None, config.subject)), spec.segmentation, None)
    require_marks(manifest, config)
    record_subjects(manifest, source.path)
    manifest = spec.extract(manifest, open_feature_store(make_workers(config)))
    return Extraction(
        extracted=manifest.extracted,
        cached=len(manifest.clips) - manifest.extracted,
        skipped=len(manifest.skipped),
        reasons=dict(manifest.skipped),
        notes=manifest.notes,
    )


def store_list() -> StoreContents:
    """Describe each set in the feature store."""
    root = open_feature_store().root
    return StoreContents(root, [asdict(stored_set) for stored_set in list_stored_sets(root)])


def store_verify() -> Verification:
    """Check every part of the feature store."""
    sets = list_stored_sets(open_feature_store().root)
    damaged = [path for stored_set in sets for path in stored_set.damaged]
    return Verification(sum(stored_set.parts for stored_set in sets), damaged)


def store_compact(unused_days: float | None = None) -> Compaction:
    """Merge each set's parts, and remove what is damaged, stale, or unused for so many days."""
    if unused_days is not None and not unused_days >= 0:
        raise InputError(f"--unused-days takes a number of days from 0, and not {unused_days}.")
    root = open_feature_store().root
    sets = list_stored_sets(root)  # a store of a newer format is refused here, before any change
    days = _DAYS_TO_KEEP_SEARCHES if unused_days is None else unused_days
    used_since = time.time() - days * _SECONDS_IN_A_DAY
    if unused_days is not None:
        _remove_unused_features([stored_set.folder for stored_set in sets], used_since)
    remaining = sets if unused_days is None else list_stored_sets(root)
    for stored_set in sets:
        compact(stored_set.folder)

    searches = [path for path in list_stored(copies_folder()) if path.stat().st_mtime < used_since]
    for path in searches:
        path.unlink()

    checkpoints = list_stored(checkpoints_folder(), "*/")
    stale = [folder for folder in checkpoints if _idle_seconds(folder) > _SECONDS_TO_KEEP_CHECKPOINTS]
    for folder in stale:
        shutil.rmtree(folder)

    return Compaction(
        parts_before=sum(stored_set.parts for stored_set in sets),
        parts_after=sum(len(part_paths(stored_set.folder)) for stored_set in sets),
        damaged_removed=sum(len(stored_set.damaged) for stored_set in sets),
        checkpoints_removed=len(stale),
        searches_removed=len(searches),
        rows_removed=sum(before.clips for before in sets) - sum(after.clips for after in remaining),
        megabytes_removed=round(
            sum(before.megabytes for before in sets) - sum(after.megabytes for after in remaining), 1
        ),
    )


def store_export(path: str | Path, config: Config, force: bool) -> Export:
    """Write a corpus's features as one wide CSV or Parquet table, with all that a run on that table needs."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"Can't tell which format {path} should have. End its name with .parquet or .csv.")
    _check_may_write(path, force)

    corpus = load_corpus(config, make_feature_spec(config), open_feature_store(make_workers(config)))
    for clip, reason in corpus.skipped:
        warn(f"Left out {clip}: {reason}")

    table = _describe_clips(corpus, config).join(pd.DataFrame(corpus.features, columns=corpus.feature_names))
    with atomic_write(path) as temporary:
        if suffix == ".csv":
            temporary.write_text(format_csv(table), encoding="utf-8")
        else:
            table.to_parquet(temporary, index=False, use_dictionary=False, write_statistics=False)
        _check_may_write(path, force)  # another command may have written it since
    return Export(path, len(table), len(corpus.feature_names))


def _check_may_write(path: Path, force: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Choose another name.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or add --force to replace it.")


def _remove_unused_features(folders: list[Path], used_since: float) -> None:
    """Remove the parts that nothing has read, and from all others the recordings that no command has been given."""
    lists = read_subject_lists()
    unused_lists = [path for path in lists if path.stat().st_mtime < used_since]
    unused = {digest for path in unused_lists for digest in lists[path]["file_sha256"]}
    unused -= {digest for path in lists.keys() - unused_lists for digest in lists[path]["file_sha256"]}
    for folder in folders:
        remove_unused_parts(folder, used_since)
        remove_rows(folder, unused)
    for path in unused_lists:  # last, as no row may stay without a list that says whose it is
        path.unlink()


def _idle_seconds(folder: Path) -> float:
    last_change = max(path.stat().st_mtime for path in [folder, *folder.glob("*/")])
    return time.time() - last_change


def _describe_clips(corpus: Corpus, config: Config) -> pd.DataFrame:
    """Return the columns of an exported table that are not features."""
    clips = corpus.clips.sort_index()
    optional = [name for name in ("subject", "fold") if clips[name].any()]
    table = clips[["clip", "label", *optional]]
    if (clips["partition"] == "test").any():
        table["partition"] = clips["partition"]

    table = table.join([_metadata_columns(corpus, config.label), _audio_confound_columns(corpus, config)])
    table[AUDIO_DIGEST] = clips["audio"]
    if clips["recording"].ne(recording_digests(clips["audio"])).any():
        table[RECORDING_DIGEST] = clips["recording"]
    return table


def _metadata_columns(corpus: Corpus, label: str) -> pd.DataFrame:
    """Return what a run on the table needs for its confound checks, but no column that it could take for a feature."""
    columns = find_possible_confounds(corpus.metadata, label, ())
    columns = columns.join(corpus.clips.filter(["source_rate", "codec"]).astype("str"), suffixes=("", "_of_file"))
    return columns[
        [name for name, cells in columns.items() if cells.nunique() > 1 and not _looks_like_a_feature(cells)]
    ]


def _looks_like_a_feature(column: pd.Series) -> bool:
    has_decimals = column.str.fullmatch(r"-?\d*[.,]\d+").any()
    return has_decimals or any(character.isdigit() for character in column.name)


def _audio_confound_columns(corpus: Corpus, config: Config) -> pd.DataFrame:
    """Return the answers of each confound that an audit finds in the audio: as text, so that it is never a feature."""
    from cry_experiments.workflows.audit import build_audit_report  # the other commands here need no model

    columns = pd.DataFrame(index=corpus.clips.index)
    if corpus.kind == "table":
        return columns
    for shortcut in drop_joint_shortcut(build_audit_report(corpus, config).confounds):
        if shortcut.is_column:  # it is exported itself
            continue
        answers = shortcut.scores.predictions.set_index("clip")["predicted"]
        if not corpus.classes:
            deciles = np.ceil(10 * answers.rank(pct=True))
            answers = "tenth " + deciles.map("{:.0f}".format)
        columns[AUDIO_CONFOUND_PREFIX + shortcut.name] = corpus.clips["clip"].map("like " + answers).fillna("")
        warn(f"The label can be told from {shortcut.title}, so runs on this table will be confounded.")
    return columns
